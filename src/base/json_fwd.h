#pragma once

#include <nlohmann/json_fwd.hpp>

namespace braid {

// Key order is kept: chat templates print objects as the user wrote them.
using Json = nlohmann::ordered_json;

}  // namespace braid
