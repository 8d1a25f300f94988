#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace braid::data {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Returns the next bytes of a file, or "" at its end.
using ReadBytes = std::function<std::string()>;

// A buffered reader over a text that tracks the line number. It normalises every line ending to \n.
class TextInput {
 public:
  // `start` holds the bytes that were already read from the file.
  TextInput(std::string_view start, ReadBytes read);

  // Returns all buffered text, which is shorter than `at_least` only at the end of the file. The view is valid until
  // the next call that looks ahead.
  std::string_view ahead(size_t at_least = 1);
  void skip(size_t bytes);
  void skip_byte_order_mark();
  int64_t line() const { return line_; }

  // Returns the text up to the next \n, or nullopt if that is longer than kMaxRowBytes.
  std::optional<std::string_view> rest_of_line();
  void skip_line();

 private:
  void append(std::string_view bytes);

  ReadBytes read_;
  std::string buffer_;
  size_t position_ = 0;
  int64_t line_ = 1;
  bool after_return_ = false;
};

}  // namespace braid::data
