#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace braid::config {

// Returns a run's options in a form that is safe to store. An `exec:` reward's command may contain an API key, so it is
// replaced by its hash. Applying this twice changes nothing more.
Json without_secrets(Json options);

// Returns an option's value as a model card or a report may show it: commands are hidden, and local paths are cut to
// their last component.
Json shareable_value(std::string_view option, Json value);

}  // namespace braid::config
