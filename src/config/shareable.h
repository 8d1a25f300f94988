#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace braid::config {

// A run's options as they may be stored. An `exec:` reward's command may hold a key, so its hash takes its place.
// Options that have been through this already stay as they are.
Json without_secrets(Json options);

// An option's value as a model card or a report may show it: with no command, and with no folder in a local path.
Json shareable_value(std::string_view option, Json value);

}  // namespace braid::config
