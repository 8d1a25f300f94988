#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace braid {

// The first number after the last #### or \boxed{, or with neither, the text's last. Equal numbers are spelt alike.
// Nothing if that is part of a fraction, root or power.
std::optional<std::string> final_number(std::string_view text);

}  // namespace braid
