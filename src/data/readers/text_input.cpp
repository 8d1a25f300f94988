#include "data/readers/text_input.h"

#include <algorithm>
#include <utility>

#include "data/readers/record.h"

namespace braid::data {

TextInput::TextInput(std::string_view start, ReadBytes read) : read_(std::move(read)) {
  append(start);
  skip_byte_order_mark();
}

void TextInput::append(std::string_view bytes) {
  while (!bytes.empty()) {
    if (after_return_ && bytes.starts_with('\n')) bytes.remove_prefix(1);
    const size_t end = bytes.find('\r');
    buffer_ += bytes.substr(0, end);
    after_return_ = end != std::string_view::npos;
    if (!after_return_) return;
    buffer_ += '\n';
    bytes.remove_prefix(end + 1);
  }
}

std::string_view TextInput::ahead(size_t at_least) {
  while (read_ && buffer_.size() - position_ < at_least) {
    buffer_.erase(0, position_);
    position_ = 0;
    const std::string bytes = read_();
    append(bytes);
    if (bytes.empty()) read_ = nullptr;
  }
  return std::string_view(buffer_).substr(position_);
}

void TextInput::skip(size_t bytes) {
  const std::string_view skipped = std::string_view(buffer_).substr(position_, bytes);
  for (size_t at = skipped.find('\n'); at != std::string_view::npos; at = skipped.find('\n', at + 1)) ++line_;
  position_ += skipped.size();
}

void TextInput::skip_byte_order_mark() {
  if (ahead(kByteOrderMark.size()).starts_with(kByteOrderMark)) skip(kByteOrderMark.size());
}

std::optional<std::string_view> TextInput::rest_of_line() {
  for (size_t searched = 0; searched <= kMaxRowBytes;) {
    const std::string_view text = ahead(searched + 1);
    const size_t end = std::min(text.find('\n', searched), text.size());
    if (end <= kMaxRowBytes && (end < text.size() || end == searched)) return text.substr(0, end);
    searched = end;
  }
  return std::nullopt;
}

void TextInput::skip_line() {
  for (std::string_view text = ahead(); !text.empty(); text = ahead()) {
    if (const size_t end = text.find('\n'); end != std::string_view::npos) return skip(end + 1);
    skip(text.size());
  }
}

}  // namespace braid::data
