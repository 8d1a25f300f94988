#include "data/readers/text_readers.h"

#include <ranges>
#include <utility>

#include "base/json.h"

namespace braid::data {
namespace {

class LineReader final : public RecordReader {
 public:
  using Convert = Record (*)(int64_t line, std::string_view text);

  LineReader(TextInput input, Convert convert) : input_(std::move(input)), convert_(convert) {}

  std::optional<Record> next() override {
    while (true) {
      // The previous line is skipped only now, so that an endless line is reported before it is read to its end.
      if (started_) input_.skip_line();
      started_ = true;
      // Concatenated files may each start with a byte order mark.
      input_.skip_byte_order_mark();
      if (input_.ahead().empty()) return std::nullopt;
      const std::optional<std::string_view> text = input_.rest_of_line();
      if (!text) return Record::too_large(input_.line());
      if (!trim(*text).empty()) return convert_(input_.line(), *text);
    }
  }

 private:
  TextInput input_;
  Convert convert_;
  bool started_ = false;
};

Record text_line(int64_t line, std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return {line, Record::Kind::fault, kHoldsNul};
  return Record::of(line, Record::Kind::json, {{"text", text}});
}

// Reads rows that span several lines: a whole file, or the paragraphs between blank lines.
class PassageReader final : public RecordReader {
 public:
  PassageReader(TextInput input, TextUnit unit) : input_(std::move(input)), unit_(unit) {}

  std::optional<Record> next() override {
    if (inside_large_row_) skip_passage();
    inside_large_row_ = false;
    while (unit_ == TextUnit::paragraph && !input_.ahead().empty() && at_blank_line()) input_.skip_line();
    const int64_t first_line = input_.line();
    std::string text;
    for (; !at_end_of_passage(); input_.skip_line()) {
      // Concatenated files may each start with a byte order mark.
      input_.skip_byte_order_mark();
      const std::optional<std::string_view> line = input_.rest_of_line();
      inside_large_row_ = !line || text.size() + line->size() > kMaxRowBytes;
      if (inside_large_row_) return too_large(first_line);
      const size_t with_line_break = line->size() + 1;
      text += input_.ahead(with_line_break).substr(0, with_line_break);
    }
    if (trim(text).empty()) return std::nullopt;
    if (unit_ == TextUnit::paragraph && text.ends_with('\n')) text.pop_back();
    Record record = text_line(first_line, text);
    return record.kind == Record::Kind::fault ? fault_in(text, first_line) : std::move(record);
  }

 private:
  bool at_blank_line() {
    const std::optional<std::string_view> line = input_.rest_of_line();
    return line && trim(*line).empty();
  }

  bool at_end_of_passage() { return input_.ahead().empty() || (unit_ == TextUnit::paragraph && at_blank_line()); }

  void skip_passage() {
    while (!at_end_of_passage()) input_.skip_line();
  }

  Record too_large(int64_t line) const {
    Record record = Record::too_large(line);
    record.text += fmt::format(". A {} is one row; split it, or take smaller ones with --text-unit {}",
                               unit_ == TextUnit::document ? "text file" : "paragraph",
                               unit_ == TextUnit::document ? "paragraph" : "line");
    return record;
  }

  // Returns the fault of the first bad line. If no line is bad, the text became too large when escaped as JSON.
  Record fault_in(std::string_view text, int64_t first_line) const {
    for (int64_t number = first_line; const auto line : std::views::split(text, '\n')) {
      Record record = text_line(number, {line.begin(), line.end()});
      if (record.kind == Record::Kind::fault) return record;
      ++number;
    }
    return too_large(first_line);
  }

  TextInput input_;
  TextUnit unit_;
  bool inside_large_row_ = false;
};

Record json_line(int64_t line, std::string_view text) {
  if (trim(text).starts_with('{')) return {line, Record::Kind::json, std::string(text)};
  if (trim(text).starts_with('['))
    return {line, Record::Kind::fault, fmt::format("expected a JSON object, found {}", text.substr(0, 60))};
  return {line, Record::Kind::fault,
          fmt::format("is not JSONL or a JSON array: it starts with {:?}. A table's name must end in .csv or .tsv, "
                      "and plain text's in .txt",
                      text.substr(0, 60))};
}

void skip_space(TextInput& input) {
  for (std::string_view text = input.ahead(); !text.empty(); text = input.ahead()) {
    if (const size_t end = text.find_first_not_of(" \t\n"); end != std::string_view::npos) return input.skip(end);
    input.skip(text.size());
  }
}

// Reads JSON objects that may span several lines: those of an array, or one after another, as jq prints them.
class ObjectReader final : public RecordReader {
 public:
  ObjectReader(TextInput input, std::string name)
      : input_(std::move(input)), name_(std::move(name)), in_array_(accept('[')) {}

  std::optional<Record> next() override {
    find_next_character();
    const bool has_row = in_array_ ? find_element() : !input_.ahead().empty();
    if (!has_row) return std::nullopt;
    if (!input_.ahead().starts_with('{'))
      fail(fmt::format("expected a row, which is a JSON object, found {:?}",
                       first_line(input_.ahead(60).substr(0, 60))));
    const size_t size = object_size();
    Record record{line_, Record::Kind::json, std::string(input_.ahead().substr(0, size))};
    input_.skip(size);
    return record;
  }

 private:
  bool accept(char c) {
    const bool is_there = input_.ahead().starts_with(c);
    if (is_there) input_.skip(1);
    return is_there;
  }

  void find_next_character() {
    skip_space(input_);
    line_ = input_.line();
  }

  bool find_element() {
    if (accept(']')) {
      find_next_character();
      if (!input_.ahead().empty()) fail("not valid JSON: there is more after the array's closing ]");
      return false;
    }
    const bool needs_comma = after_element_;
    after_element_ = true;
    if (needs_comma && !input_.ahead().empty()) {
      if (!accept(',')) fail("not valid JSON: expected a comma or ] after a row");
      skip_space(input_);
      if (accept(']')) fail("not valid JSON: there is a comma after the last row");
      line_ = input_.line();
    }
    if (input_.ahead().empty()) fail("not valid JSON: the file ends before the array's closing ]");
    return true;
  }

  // Finds where the object ends, and leaves validation to the parser. An unclosed string ends the object at its line,
  // so that a missing quote does not swallow the rest of the file.
  size_t object_size() {
    std::string_view text;
    bool in_string = false;
    size_t size = 1;
    for (int64_t depth = 1; depth > 0; ++size) {
      if (size >= kMaxRowBytes) fail(Record::too_large(line_).text);
      if (size >= text.size()) text = input_.ahead(size + 1);
      if (size >= text.size()) return text.size();
      const char c = text[size];
      if (c == '"') {
        in_string = !in_string;
      } else if (in_string) {
        if (c == '\n') break;
        if (c == '\\') ++size;
      } else if (c == '{' || c == '[') {
        ++depth;
      } else if (c == '}' || c == ']') {
        --depth;
      }
    }
    return size;
  }

  [[noreturn]] void fail(std::string_view cause) const { throw InputError("{}:{}: {}", name_, line_, cause); }

  TextInput input_;
  std::string name_;
  bool in_array_;
  bool after_element_ = false;
  int64_t line_ = 1;
};

}  // namespace

std::unique_ptr<RecordReader> read_json_or_text(Format format, TextUnit unit, TextInput input, std::string name) {
  if (format == Format::text && unit != TextUnit::line) return std::make_unique<PassageReader>(std::move(input), unit);
  if (format == Format::text) return std::make_unique<LineReader>(std::move(input), text_line);
  skip_space(input);
  // A brace alone on the first line is how jq and editors print objects, and is never a row of JSONL.
  if (input.ahead().starts_with('[') || trim(input.rest_of_line().value_or("")) == "{")
    return std::make_unique<ObjectReader>(std::move(input), std::move(name));
  return std::make_unique<LineReader>(std::move(input), json_line);
}

}  // namespace braid::data
