#pragma once

#include "config/settings.h"

namespace braid::cli {

ExitStatus train(const Settings& settings);
ExitStatus plan(const Settings& settings);
ExitStatus config(const Settings& settings);
ExitStatus measure(const Settings& settings);
ExitStatus recipes(const Settings& settings);
ExitStatus init(const Settings& settings);
ExitStatus eval(const Settings& settings);
ExitStatus generate(const Settings& settings);
ExitStatus chat(const Settings& settings);
ExitStatus serve(const Settings& settings);
ExitStatus doctor(const Settings& settings);
ExitStatus data(const Settings& settings);
ExitStatus merge(const Settings& settings);
ExitStatus export_model(const Settings& settings);
ExitStatus download(const Settings& settings);
ExitStatus report(const Settings& settings);
ExitStatus examples(const Settings& settings);

std::string version();

}  // namespace braid::cli
