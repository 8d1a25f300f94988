#pragma once

#include <string>

#include "data/formats/field.h"

namespace braid::data {

// The lines that put a row's `options` or `choices` to the model, as in "A. Leek\nB. Barley". Empty if it has none, if
// `question` has them already, or if it is not plain how the row's answer refers to them.
std::string choices_text(const Field& row, std::string_view question);

}  // namespace braid::data
