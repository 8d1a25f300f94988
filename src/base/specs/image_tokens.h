#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

// How a sequence of token ids holds images. The tower sees an image as one or more views, such as tiles, and each view
// becomes a run of tokens. Their ids are negative, and spell the image's hash and the view's shape. So whatever
// compares ids, such as the prefix tree, the KV cache and the data's fingerprint, compares the images too.
namespace braid {

// A hash of an image's file and of how it is resized.
using ImageKey = std::array<int32_t, 3>;
constexpr int32_t kImageKeyMask = (1 << 29) - 1;  // the bits that each part of a key may have

// A view's first tokens hold the key, and the rest hold its index.
constexpr int64_t kFewestViewTokens = 4;

struct ImageView {
  ImageKey image{};
  int32_t index = 0;  // among the views of its image
  int64_t begin = 0;  // in the sequence
  int64_t rows = 0;   // its tokens form a grid, row by row
  int64_t columns = 0;

  int64_t tokens() const { return rows * columns; }
  int64_t end() const { return begin + tokens(); }
  bool shows_same_as(const ImageView& other) const { return image == other.image && index == other.index; }
};

constexpr bool is_image_token(int32_t id) {
  return id < 0;
}

// Returns the id of one of the view's tokens.
int32_t image_token(const ImageView& view, int64_t token);

// No view may be cut off.
std::vector<ImageView> views_in(std::span<const int32_t> tokens);

// Returns `length`, or the start of the view that a cut there would divide.
int64_t before_divided_view(std::span<const int32_t> tokens, int64_t length);
// The same for a cut that would divide an image's views.
int64_t before_divided_image(std::span<const int32_t> tokens, int64_t length);

// What a plan must assume of the images that a tower will get.
struct ImageLoad {
  int64_t largest_view = kFewestViewTokens;
  int64_t image_tokens = 0;
  int64_t tokens = 0;  // of text and images together

  void add(std::span<const int32_t> sequence);
  double share() const { return tokens > 0 ? static_cast<double>(image_tokens) / static_cast<double>(tokens) : 0; }
};

}  // namespace braid
