#pragma once

#include "config/settings.h"

// The options that send a run's metrics or its model to another machine.
namespace braid::config {

// Returns the trackers in report_to that need a client, each once. TensorBoard needs none.
std::vector<std::string> trackers_of(const Options& options);

// These options are not refused, since other tools' command lines often have them.
void warn_of_unused_sharing_options(const Settings& settings);

}  // namespace braid::config
