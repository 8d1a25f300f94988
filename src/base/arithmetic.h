#pragma once

#include <cstdint>
#include <utility>

namespace braid {

constexpr int64_t ceil_div(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

// Returns the part size that splits `count` into the fewest parts of at most `limit`, as evenly as possible.
constexpr int64_t balanced_chunk_size(int64_t count, int64_t limit) {
  return count <= limit ? limit : ceil_div(count, ceil_div(count, limit));
}

// Splits `count` items into contiguous ranges, and returns the range of one part.
constexpr std::pair<int64_t, int64_t> partition_range(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

}  // namespace braid
