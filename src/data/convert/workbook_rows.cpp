#include "data/convert/workbook_rows.h"

#include <ranges>

#include <fmt/ranges.h>

#include "base/json.h"
#include "data/convert/workbook.h"

namespace braid::data {
namespace {

using SheetRow = std::map<int64_t, SheetCell>;

// The header is the one of the first rows that names the most known columns. Titles and notes may come before it.
std::optional<int64_t> header_row(const Sheet& sheet, const KnownColumns& known) {
  constexpr int kRowsSearched = 21;
  std::optional<int64_t> header;
  size_t most = 0;
  for (const auto& [number, cells] : sheet.rows | std::views::take(kRowsSearched)) {
    KnownColumns named;
    for (const SheetCell& cell : std::views::values(cells)) {
      if (known.contains(fold_name(cell.text))) named.insert(fold_name(cell.text));
    }
    if (named.size() > most) header = number;
    most = std::max(most, named.size());
    if (most > 1) break;
  }
  return header;
}

const Sheet& chosen_sheet(const std::vector<Sheet>& sheets, const std::string& name, const std::string& asked,
                          const KnownColumns& known) {
  std::vector<std::string> all;
  std::vector<std::string> fitting;
  for (const Sheet& sheet : sheets) {
    all.push_back(sheet.name);
    if (!asked.empty() && fold_case(sheet.name) == fold_case(asked)) return sheet;
    if (!sheet.is_hidden && header_row(sheet, known)) fitting.push_back(sheet.name);
  }
  // A file's rows are all in the split `train`, as in the datasets library.
  if (!asked.empty() && asked != "train") throw InputError("has no sheet {}. It has: {}", asked, fmt::join(all, ", "));
  if (fitting.size() > 1)
    throw InputError("has several sheets of rows: {}. Name one, as in '{}::{}'", fmt::join(fitting, ", "), name,
                     fitting[0]);
  if (sheets.empty()) throw InputError("has no sheet");
  return fitting.empty() ? sheets[0] : *std::ranges::find(sheets, fitting[0], &Sheet::name);
}

Record record_of_row(int64_t number, const SheetRow& cells, const SheetRow& header) {
  Json row = Json::object();
  for (const auto& [column, heading] : header) {
    const std::string name(trim(heading.text));
    if (name.empty()) continue;
    const auto cell = cells.find(column);
    if (cell != cells.end() && !cell->second.fault.empty())
      return {number, Record::Kind::fault, fmt::format("field {}: holds {}", name, cell->second.fault)};
    row[name] = cell != cells.end() ? Json(cell->second.text) : Json();
  }
  for (const auto& [column, cell] : cells) {
    if (column > header.rbegin()->first && !trim(cell.text).empty())
      return {number, Record::Kind::fault,
              fmt::format("{} is to the right of the header's last column", excerpt(cell.text))};
  }
  return Record::of(number, Record::Kind::cells, row);
}

std::vector<Record> rows_of_sheet(const Sheet& sheet, const KnownColumns& known) {
  const std::optional<int64_t> first = header_row(sheet, known);
  if (!first) {
    throw InputError(
        "no row at the top of the sheet {} is a header with a column such as messages, question, instruction, prompt "
        R"(or text. Add one, or say what yours are called, as in --columns '{{"Ticket": "question", "Team": "answer"}}')",
        sheet.name);
  }
  const SheetRow& header = sheet.rows.at(*first);
  const auto name_of_cell = [](const auto& entry) { return fold_name(entry.second.text); };
  for (const std::string& name : known) {
    if (std::ranges::count(header, name, name_of_cell) > 1)
      throw InputError("row {}: two columns are called {}; remove one", *first, name);
  }
  const auto is_blank = [](const auto& entry) { return entry.second.fault.empty() && trim(entry.second.text).empty(); };
  std::vector<Record> records;
  for (const auto& [number, cells] : std::ranges::subrange(sheet.rows.upper_bound(*first), sheet.rows.end())) {
    const bool repeats_header = header.size() > 1 && std::ranges::equal(cells, header, {}, name_of_cell, name_of_cell);
    if (!repeats_header && !std::ranges::all_of(cells, is_blank))
      records.push_back(record_of_row(number, cells, header));
  }
  return records;
}

}  // namespace

std::vector<Record> rows_of_workbook(std::string_view bytes, const std::string& name, const std::string& sheet,
                                     const KnownColumns& known) {
  try {
    return rows_of_sheet(chosen_sheet(read_workbook(bytes), name, sheet, known), known);
  } catch (const InputError& error) {
    throw InputError("{}: {}", name, error.what());
  }
}

}  // namespace braid::data
