#pragma once

#include "data/readers/names.h"
#include "data/readers/record.h"

namespace braid::data {

// Returns the rows under the header of the named sheet or, if `sheet` is empty, of the only sheet that has a header.
// Every cell is a string, or null if it is blank. A record's line is its row number.
std::vector<Record> rows_of_workbook(std::string_view bytes, const std::string& name, const std::string& sheet,
                                     const KnownColumns& known);

}  // namespace braid::data
