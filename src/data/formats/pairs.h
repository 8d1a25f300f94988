#pragma once

#include <array>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// Reads a preference pair as the chosen row and the rejected row. Each includes the prompt, wherever the file had it.
std::array<Row, 2> recognise_pair(Json row);
bool has_pair(const Field& row);

}  // namespace braid::data
