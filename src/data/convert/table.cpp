#include <algorithm>
#include <span>
#include <utility>

#include <arrow/csv/parser.h>

#include "base/json.h"
#include "data/convert/checked.h"
#include "data/convert/readers.h"
#include "data/readers/formats.h"

namespace braid::data {
namespace {

using Cells = std::vector<std::string>;

struct TableRow {
  Cells cells;
  size_t bytes = 0;  // including the final \n
};

void append_quoted(std::string& text, std::string_view cell) {
  text += '"';
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  text += '"';
}

// Takes one row at a time from Arrow's parser, so that Arrow infers no types and each row's line number is known.
class TableReader final : public RecordReader {
 public:
  TableReader(TextInput input, const std::string& name, const KnownColumns& known)
      : input_(std::move(input)), name_(name) {
    const std::optional<TableHeader> header = find_header(input_.ahead(kStartBytes), known);
    expect(header.has_value(), "a table has a header");
    input_.skip(header->offset);
    // With one column, a comma is text, so the separator is one that does not occur: ASCII's unit separator.
    separator_ = header->separator.value_or('\x1f');
    const std::optional<TableRow> row = parse_row();
    if (!row) throw InputError("{}:{}: {}", name, input_.line(), kBadQuotes);
    for (const std::string& cell : row->cells) {
      const std::string folded = fold_name(cell);
      if (known.contains(folded) && std::ranges::count(columns_, folded, fold_name) > 0)
        throw InputError("{}:{}: two columns are called {}; remove one", name, input_.line(), folded);
      columns_.emplace_back(trim(cell));
    }
    widest_ = columns_.size();
    has_space_after_separators_ =
        widest_ > 1 && std::all_of(row->cells.begin() + 1, row->cells.end(),
                                   [](const std::string& cell) { return cell.starts_with(' '); });
    // A spreadsheet pads every line to the widest, so trailing unnamed columns are dropped.
    while (!columns_.empty() && columns_.back().empty()) columns_.pop_back();
    input_.skip(row->bytes);
  }

  std::optional<Record> next() override {
    while (true) {
      if (at_bad_line_) input_.skip_line();
      at_bad_line_ = false;
      input_.skip_byte_order_mark();
      if (input_.ahead().empty()) return std::nullopt;
      const int64_t line = input_.line();
      std::optional<TableRow> row = parse_row();
      at_bad_line_ = !row;
      if (!row) return fault_at(line);
      input_.skip(row->bytes);
      if (!is_blank(row->cells) && !repeats_header(row->cells)) return record_of(line, std::move(row->cells));
    }
  }

 private:
  static constexpr const char* kBadQuotes =
      "a cell starts with a quote, and does not end with one. A quote inside a quoted cell is written twice";

  Record fault_at(int64_t line) {
    const std::optional<std::string_view> text = input_.rest_of_line();
    if (!text) return Record::too_large(line);
    // After an unclosed quote, the next lines may be either the rest of this cell or new rows.
    if (std::ranges::count(*text, '"') % 2 == 1) {
      throw InputError("{}:{}: {}, and a row takes at most {} MiB. Where the next row starts cannot be told", name_,
                       line, kBadQuotes, kMaxRowBytes >> 20);
    }
    return {line, Record::Kind::fault, kBadQuotes};
  }

  static bool is_blank(std::span<const std::string> cells) {
    return std::ranges::all_of(cells, [](const std::string& cell) { return trim(cell).empty(); });
  }

  // Concatenated files repeat their header.
  bool repeats_header(const Cells& cells) const {
    return columns_.size() > 1 && std::ranges::equal(cells, columns_, {}, fold_name, fold_name);
  }

  Record record_of(int64_t line, Cells cells) const {
    if (cells.size() < columns_.size() || cells.size() > widest_ ||
        !is_blank(std::span(cells).subspan(columns_.size()))) {
      return {line, Record::Kind::fault,
              fmt::format("the row has {} cells, and the header has {}. A cell that holds {:?} or a line break needs "
                          "quotes around it",
                          cells.size(), columns_.size(), separator_)};
    }
    Json row = Json::object();
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (cells[i].find('\0') != std::string::npos) return {line, Record::Kind::fault, kHoldsNul};
      if (has_space_after_separators_ && cells[i].starts_with(" \""))
        return {line, Record::Kind::fault, "a space stands before a cell's quote; remove the spaces after separators"};
      if (!columns_[i].empty()) row[columns_[i]] = cells[i].empty() ? Json() : Json(std::move(cells[i]));
    }
    return Record::of(line, Record::Kind::cells, row);
  }

  // Returns nullopt if the row's quotes are wrong or it is too large.
  std::optional<TableRow> parse_row() {
    const std::optional<std::string_view> line = input_.rest_of_line();
    if (!line) return std::nullopt;
    // The parser's buffers grow with its input, so it gets one line at first and twice as much on each retry.
    const size_t line_bytes = line->size() + 1;
    for (size_t wanted = line_bytes; wanted <= 2 * kMaxRowBytes; wanted *= 2) {
      const std::string_view text = input_.ahead(wanted).substr(0, wanted);
      std::string rewritten;
      TableRow row = parse(text, text.size() < wanted, true, rewritten);
      if (row.bytes == 0 && text.size() == wanted) continue;
      // Arrow drops stray quotes silently, so the cells are quoted again and compared with the input.
      if (row.bytes > 0 && text.starts_with(rewritten) && row.bytes <= rewritten.size() + 1) return row;
      break;
    }
    // Many tab-separated files have no quoting, so their quotes are read as text.
    if (separator_ != '\t') return std::nullopt;
    std::string unused;
    return parse(input_.ahead().substr(0, line_bytes), true, false, unused);
  }

  TableRow parse(std::string_view text, bool is_all, bool quoting, std::string& rewritten) const {
    arrow::csv::BlockParser parser(
        {.delimiter = separator_, .quoting = quoting, .newlines_in_values = true, .ignore_empty_lines = false}, -1, -1,
        1);
    uint32_t bytes = 0;
    const arrow::Status status = is_all ? parser.ParseFinal(text, &bytes) : parser.Parse(text, &bytes);
    if (!status.ok() || parser.num_rows() == 0) return {};
    TableRow row{.bytes = bytes};
    checked(parser.VisitLastRow([&](const uint8_t* data, uint32_t size, bool quoted) {
      if (!row.cells.empty()) rewritten += separator_;
      std::string& cell = row.cells.emplace_back(reinterpret_cast<const char*>(data), size);
      if (quoted) {
        append_quoted(rewritten, cell);
      } else {
        rewritten += cell;
        if (has_space_after_separators_ && row.cells.size() > 1 && cell.starts_with(' ') && !cell.starts_with(" \""))
          cell.erase(0, 1);
      }
      return arrow::Status::OK();
    }));
    return row;
  }

  TextInput input_;
  std::string name_;
  char separator_ = ',';
  bool has_space_after_separators_ = false;
  Cells columns_;
  size_t widest_ = 0;  // the header's width, including its unnamed cells
  bool at_bad_line_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> read_table(TextInput input, const std::string& name, const KnownColumns& known) {
  return std::make_unique<TableReader>(std::move(input), name, known);
}

}  // namespace braid::data
