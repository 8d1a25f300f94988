#include "text/text_stream.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace braid::text {
namespace {

// The last bytes, if they start a character and are too few to end it.
size_t unfinished_length(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    const char byte = bytes[bytes.size() - length];
    if (tokenizer::continues_character(byte)) continue;
    return std::cmp_greater(std::countl_one(static_cast<unsigned char>(byte)), length) ? length : 0;
  }
  return 0;
}

std::string take_front(std::string& text, size_t length) {
  std::string front = text.substr(0, length);
  text.erase(0, length);
  return front;
}

}  // namespace

size_t open_match_length(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), marker.size());
  while (!text.ends_with(marker.substr(0, length))) --length;
  return length;
}

std::string TextStream::add(int32_t token) {
  if (tokenizer_->is_special(token) && token != rules_.shown_special) return "";
  bytes_ += tokenizer_->bytes_of(token, std::exchange(starts_text_, false));
  return release(unfinished_length(bytes_), false);
}

std::string TextStream::finish() {
  return release(0, true);
}

std::string TextStream::release(size_t unfinished_bytes, bool ends) {
  if (stopped_) return "";
  text_ += tokenizer::replace_invalid(take_front(bytes_, bytes_.size() - unfinished_bytes));
  size_t first_stop = std::string::npos;
  size_t held = 0;
  for (const std::string& stop : rules_.stop) {
    first_stop = std::min(first_stop, text_.find(stop));
    if (!ends) held = std::max(held, open_match_length(text_, stop));
  }
  stopped_ = first_stop != std::string::npos;
  return take_front(text_, stopped_ ? first_stop : text_.size() - held);
}

}  // namespace braid::text
