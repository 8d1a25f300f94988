#pragma once

#include "config/settings.h"

namespace braid::cli {

ExitStatus train(const config::Settings& settings);
ExitStatus plan(const config::Settings& settings);
ExitStatus config(const config::Settings& settings);
ExitStatus measure(const config::Settings& settings);
ExitStatus recipes(const config::Settings& settings);
ExitStatus init(const config::Settings& settings);
ExitStatus eval(const config::Settings& settings);
ExitStatus generate(const config::Settings& settings);
ExitStatus chat(const config::Settings& settings);
ExitStatus serve(const config::Settings& settings);
ExitStatus session(const config::Settings& settings);
ExitStatus doctor(const config::Settings& settings);
ExitStatus data(const config::Settings& settings);
ExitStatus merge(const config::Settings& settings);
ExitStatus export_model(const config::Settings& settings);
ExitStatus upload(const config::Settings& settings);
ExitStatus sweep(const config::Settings& settings);
ExitStatus download(const config::Settings& settings);
ExitStatus report(const config::Settings& settings);
ExitStatus examples(const config::Settings& settings);

std::string version();

}  // namespace braid::cli
