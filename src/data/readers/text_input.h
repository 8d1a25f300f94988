#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace braid::data {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// The next bytes of a file, which are none at its end.
using ReadBytes = std::function<std::string()>;

// A window that moves over a text, and knows its line. Every line ends in \n here, however it was saved.
class TextInput {
 public:
  // `start` has been read already.
  TextInput(std::string_view start, ReadBytes read);

  // All that is buffered, which is less than `at_least` only at the end. Valid until the next call that looks ahead.
  std::string_view ahead(size_t at_least = 1);
  void skip(size_t bytes);
  void skip_byte_order_mark();
  int64_t line() const { return line_; }

  // Up to the next \n. Nothing if that is further than kMaxRowBytes.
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
