#pragma once

#include <array>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// The chosen row and the rejected one, each with the prompt, wherever the file had that.
std::array<Row, 2> recognise_pair(Json row);
bool has_pair(const Field& row);

}  // namespace braid::data
