#pragma once

#include <map>
#include <string>
#include <vector>

namespace braid::data {

struct SheetCell {
  std::string text;
  std::string fault{};  // why the cell has no value, such as a formula's error
};

struct Sheet {
  std::string name;
  bool is_hidden = false;
  std::map<int64_t, std::map<int64_t, SheetCell>> rows{};  // the cells that are not blank, by row and column from 1
};

// Reads the values that an XLSX file has stored, as text. Throws an InputError that gives the cause, without the name.
std::vector<Sheet> read_workbook(std::string_view bytes);

}  // namespace braid::data
