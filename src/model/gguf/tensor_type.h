#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace braid::gguf {

// One of ggml's ways to store a row of values: as blocks of a fixed size.
struct TensorType {
  std::string_view name;  // as the option spells it
  uint32_t id;            // in a tensor's description
  uint32_t file_type;     // of a file that is mostly of this type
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

const TensorType& tensor_type_named(std::string_view name);

// Not finite if any value is not.
float largest_magnitude(std::span<const float> values);

}  // namespace braid::gguf
