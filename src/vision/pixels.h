#pragma once

#include <cstdint>
#include <vector>

namespace braid::vision {

constexpr int64_t kChannels = 3;

struct Size {
  int64_t height = 0;
  int64_t width = 0;

  int64_t area() const { return height * width; }
  bool operator==(const Size&) const = default;
};

// An image in RGB, as [row, column, channel].
struct Pixels {
  Pixels() = default;
  explicit Pixels(Size of_image) : size(of_image), values(of_image.area() * kChannels) {}

  uint8_t* at(int64_t row, int64_t column = 0) { return values.data() + (row * size.width + column) * kChannels; }
  const uint8_t* at(int64_t row, int64_t column = 0) const {
    return values.data() + (row * size.width + column) * kChannels;
  }

  Size size;
  std::vector<uint8_t> values;
};

// The values are Pillow's, which processors' configs use.
enum class Filter { lanczos = 1, bilinear = 2, bicubic = 3 };

// Resizes with antialiasing, and gives the very bytes that torchvision does.
Pixels resized(Pixels image, Size size, Filter filter);

}  // namespace braid::vision
