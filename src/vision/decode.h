#pragma once

#include <string>
#include <string_view>

#include "vision/pixels.h"

// Reads PNG, JPEG and WebP files as transformers sees them: upright by their EXIF orientation, in RGB, and over white
// where they are transparent. A file that cannot be read is an InputError that gives the cause.
namespace braid::vision {

constexpr int64_t kMostImageBytes = 256 << 20;
constexpr int64_t kMostImagePixels = 100'000'000;

// Returns the image's size. It finds damage anywhere in the file, but never holds the pixels.
Size checked_size(std::string_view file);

Pixels decode(std::string_view file);

std::string encode_jpeg(const Pixels& image);

}  // namespace braid::vision
