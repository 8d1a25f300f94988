#include "base/specs/image_tokens.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace braid {
namespace {

constexpr int32_t kEndsRow = 1 << 30;

}  // namespace

int32_t image_token(const ImageView& view, int64_t token) {
  const int32_t part = token < std::ssize(view.image) ? view.image[token] : view.index;
  return std::numeric_limits<int32_t>::min() | ((token + 1) % view.columns == 0 ? kEndsRow : 0) | part;
}

// Every processor puts text between two views.
std::vector<ImageView> views_in(std::span<const int32_t> tokens) {
  std::vector<ImageView> views;
  for (auto first = std::ranges::find_if(tokens, is_image_token); first != tokens.end();) {
    const auto last = std::find_if_not(first, tokens.end(), is_image_token);
    const int64_t columns = std::find_if(first, last, [](int32_t id) { return (id & kEndsRow) != 0; }) - first + 1;
    expect(last - first >= kFewestViewTokens && (last - first) % columns == 0, "a sequence holds whole views");
    views.push_back({.image = {first[0] & kImageKeyMask, first[1] & kImageKeyMask, first[2] & kImageKeyMask},
                     .index = first[3] & kImageKeyMask,
                     .begin = first - tokens.begin(),
                     .rows = (last - first) / columns,
                     .columns = columns});
    first = std::find_if(last, tokens.end(), is_image_token);
  }
  return views;
}

void ImageLoad::add(std::span<const int32_t> sequence) {
  tokens += std::ssize(sequence);
  for (const ImageView& view : views_in(sequence)) {
    largest_view = std::max(largest_view, view.tokens());
    image_tokens += view.tokens();
  }
}

int64_t before_divided_view(std::span<const int32_t> tokens, int64_t length) {
  if (length >= std::ssize(tokens) || !is_image_token(tokens[length])) return length;
  while (length > 0 && is_image_token(tokens[length - 1])) --length;
  return length;
}

int64_t before_divided_image(std::span<const int32_t> tokens, int64_t length) {
  int64_t image_begin = 0;
  for (const ImageView& view : views_in(tokens)) {
    if (view.index == 0) image_begin = view.begin;
    if (view.end() > length) return std::min(length, image_begin);
  }
  return length;
}

}  // namespace braid
