#include "data/row_reader.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "data/sample_view.h"

namespace braid {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Why a file that starts so cannot be read.
std::string why_not_json(std::string_view start) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kSignatures{{
      {"\xFF\xFE", "is UTF-16 or UTF-32; save it as UTF-8"},
      {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
      {"\x1F\x8B", "is compressed with gzip; unpack it"},
      {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it"},
      {"PK\x03\x04", "is a zip archive or a spreadsheet; give JSONL or a JSON array"},
      {"PAR1", "is Parquet; convert it to JSONL"},
      {"version https://git-lfs", "is a Git LFS pointer; fetch the data with `git lfs pull`"},
  }};
  for (const auto& [signature, cause] : kSignatures) {
    if (start.starts_with(signature)) return std::string(cause);
  }
  return fmt::format("is not JSONL or a JSON array: it starts with {:?}. Convert CSV or plain text to JSONL",
                     start.substr(0, start.find_first_of("\r\n")));
}

bool is_space(int c) {
  return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

}  // namespace

RowReader::RowReader(Path path) : path_(std::move(path)) {
  std::error_code reported_by_open;
  if (std::filesystem::is_directory(path_, reported_by_open)) {
    throw InputError("{}: is a folder; name the JSONL or JSON files in it", path_);
  }
  if (!file_.open(path_, std::ios::in | std::ios::binary)) {
    throw InputError("{}: cannot be read: {}", path_, std::strerror(errno));
  }
  for (const char byte : kByteOrderMark) {
    if (peek() != static_cast<unsigned char>(byte)) break;
    take();
  }
  skip_space();
  if (peek() == '[') {
    take();
    layout_ = Layout::array;
  } else if (peek() != '{' && peek() != EOF) {
    std::string start(60, '\0');
    start.resize(file_.sgetn(start.data(), std::ssize(start)));
    throw InputError("{}:{}: {}", path_, line_, why_not_json(start));
  }
}

std::optional<Json> RowReader::next() {
  if (!find_row()) return std::nullopt;
  std::string row;
  if (layout_ == Layout::lines) {
    row = cut_line();
    // A brace alone on the first line is how jq and editors print objects, and is never a row of JSONL.
    if (first_row_ && row.find_last_not_of(" \t") == 0) layout_ = Layout::indented_objects;
  } else {
    if (peek() != '{')
      fail(fmt::format("expected a row, which is a JSON object, found {:?}", cut_line().substr(0, 60)));
    take_into(row);
  }
  if (layout_ != Layout::lines) cut_to_closing_bracket(row);
  first_row_ = false;
  return parse(row);
}

std::string RowReader::origin() const {
  return fmt::format("{}:{}", path_, row_line_);
}

char RowReader::take() {
  const int c = file_.sbumpc();
  if (c == '\n' || (c == '\r' && peek() != '\n')) ++line_;
  return static_cast<char>(c);
}

void RowReader::skip_space() {
  while (is_space(peek())) take();
}

void RowReader::take_into(std::string& row) {
  if (row.size() == kMaxRowBytes) fail(fmt::format("the row is larger than the limit of {} MiB", kMaxRowBytes >> 20));
  row += take();
  if (row.back() == '\0') fail("holds a NUL byte: the file is damaged, or is UTF-16 and must be saved as UTF-8");
}

bool RowReader::find_row() {
  skip_space();
  row_line_ = line_;
  return layout_ == Layout::array ? find_element() : peek() != EOF;
}

bool RowReader::find_element() {
  if (peek() == ']') {
    take();
    skip_space();
    row_line_ = line_;
    if (peek() != EOF) fail("not valid JSON: there is more after the array's closing ]");
    return false;
  }
  if (!first_row_ && peek() != EOF) {
    if (take() != ',') fail("not valid JSON: expected a comma or ] after a row");
    skip_space();
    if (peek() == ']') fail("not valid JSON: there is a comma after the last row");
    row_line_ = line_;
  }
  if (peek() == EOF) fail("not valid JSON: the file ends before the array's closing ]");
  return true;
}

std::string RowReader::cut_line() {
  std::string row;
  while (peek() != '\n' && peek() != '\r' && peek() != EOF) take_into(row);
  return row;
}

// Only finds where the object that `row` opens would end: the parser judges it. A string left open ends the cut at its
// line, so that a missing quote does not swallow the rest of the file.
void RowReader::cut_to_closing_bracket(std::string& row) {
  bool in_string = false;
  for (int64_t depth = 1; depth > 0 && peek() != EOF;) {
    take_into(row);
    const char c = row.back();
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\n') return;
      if (c == '\\' && peek() != EOF) take_into(row);
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
}

Json RowReader::parse(const std::string& row) const {
  try {
    return parse_json(row, origin());
  } catch (const InputError& error) {
    std::string message = error.what();
    if (message.find("ill-formed UTF-8") != std::string::npos) fail("the row is not UTF-8; save the file as UTF-8");
    // The parser counts lines from the row's start, and goes on to quote the user's bytes unescaped.
    constexpr std::string_view kAtLine = "parse error at line ";
    if (const size_t at = message.find(kAtLine); at != std::string::npos) {
      size_t digits = 0;
      const int64_t line = row_line_ - 1 + std::stoll(message.substr(at + kAtLine.size()), &digits);
      message.replace(at + kAtLine.size(), digits, std::to_string(line));
    }
    throw InputError("{}", message.substr(0, message.find("; last read")));
  }
}

void RowReader::fail(std::string_view cause) const {
  throw InputError("{}: {}", origin(), cause);
}

void for_each_row(std::span<const std::string> files, int64_t most,
                  const std::function<void(Json row, const std::string& origin)>& take) {
  int64_t count = 0;
  for (const std::string& file : files) {
    RowReader reader(file);
    for (bool first = true; most == 0 || count < most; first = false, ++count) {
      std::optional<Json> row = reader.next();
      if (!row && first) throw InputError("{}: is empty: it has no rows", file);
      if (!row) break;
      try {
        take(*std::move(row), reader.origin());
      } catch (const InputError& error) {
        throw InputError("{}: {}", reader.origin(), printable(error.what()));
      }
    }
  }
}

}  // namespace braid
