#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace braid::train {

// The first number after the last #### or \boxed{, or with neither, the text's last. Equal numbers are spelt alike.
// Nothing if that is part of a fraction, root or power, or of a box that holds more than a number and its unit.
std::optional<std::string> final_number(std::string_view text);

// The number that a row's answer is, spelt in the same way. Nothing unless all of the text, or all of its box or of its
// #### line, is one number.
std::optional<std::string> reference_number(std::string_view text);

}  // namespace braid::train
