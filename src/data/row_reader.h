#pragma once

#include <cstdint>
#include <fstream>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/files.h"
#include "core/json.h"

namespace braid {

constexpr size_t kMaxRowBytes = size_t{64} << 20;

// Reads the rows of a JSONL file or a JSON array. Each is cut out and parsed alone, so that no row's types or keys
// affect another's, memory holds one at a time, and an error knows its line.
class RowReader {
 public:
  explicit RowReader(Path path);

  // Nothing at the end of the file.
  std::optional<Json> next();

  // FILE:LINE of the start of the last row.
  std::string origin() const;

 private:
  enum class Layout { lines, array, indented_objects };

  int peek() { return file_.sgetc(); }
  char take();
  void skip_space();
  void take_into(std::string& row);

  bool find_row();
  bool find_element();
  std::string cut_line();
  void cut_to_closing_bracket(std::string& row);
  Json parse(const std::string& row) const;

  [[noreturn]] void fail(std::string_view cause) const;

  Path path_;
  std::filebuf file_;
  Layout layout_ = Layout::lines;
  bool first_row_ = true;
  int64_t line_ = 1;
  int64_t row_line_ = 1;
};

// The files' rows, or the first `most` unless that is 0. An InputError from `take` gets the row's origin.
void for_each_row(std::span<const std::string> files, int64_t most,
                  const std::function<void(Json row, const std::string& origin)>& take);

}  // namespace braid
