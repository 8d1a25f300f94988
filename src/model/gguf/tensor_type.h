#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace braid::gguf {

// A ggml tensor type, which stores a row of values as fixed-size blocks.
struct TensorType {
  std::string_view name;  // as the option spells the files that are mostly of this type
  uint32_t id;            // the id in a tensor's header entry
  uint32_t file_type;     // general.file_type for a file that is mostly of this type
  int64_t block_values;
  int64_t block_bytes;
  bool (*holds)(float magnitude);
  void (*encode)(std::span<const float> values, char* bytes);

  int64_t bytes_of(int64_t values) const { return values / block_values * block_bytes; }
};

extern const TensorType kF32;
extern const TensorType kF16;
extern const TensorType kBf16;
extern const TensorType kQ8;
extern const TensorType kQ6K;
extern const TensorType kQ5K;
extern const TensorType kQ51;
extern const TensorType kQ50;
extern const TensorType kQ4K;
extern const TensorType kQ40;

const TensorType& tensor_type_named(std::string_view name);

// The result is not finite if any value is not finite.
float largest_magnitude(std::span<const float> values);

}  // namespace braid::gguf
