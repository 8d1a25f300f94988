#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace braid::train {

// Extracts a completion's numeric answer: the first number after the last #### or \boxed{, or else the last number in
// the text. It is normalised, so equal numbers give equal strings. Returns nullopt if the number is part of a fraction,
// root or power, or of a box that holds more than a number and its unit.
std::optional<std::string> final_number(std::string_view text);

// Extracts a reference answer's number, normalised in the same way. Returns nullopt unless the whole text, its whole
// box or its whole #### line is one number.
std::optional<std::string> reference_number(std::string_view text);

}  // namespace braid::train
