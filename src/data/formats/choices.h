#pragma once

#include <string>

#include "data/formats/field.h"

namespace braid::data {

// Formats a row's `options` or `choices` for the prompt, as in "A. Leek\nB. Barley". Returns "" if the row has none, if
// `question` has them already, or if it is unclear how the row's answer refers to them.
std::string choices_text(const Field& row, std::string_view question);

}  // namespace braid::data
