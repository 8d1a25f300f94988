#include "model/gguf/tensor_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include <ATen/ops/from_blob.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "base/error.h"
#include "model/export/exported_values.h"

namespace braid::gguf {
namespace {

constexpr int64_t kQ8Block = 32;
constexpr float kQ8Max = 127;

template <typename Stored>
bool stays_finite(float magnitude) {
  return magnitude <= static_cast<float>(std::numeric_limits<Stored>::max());
}

template <typename Stored>
void round_each(std::span<const float> values, char* bytes) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Stored rounded(values[i]);
    std::memcpy(bytes + i * sizeof rounded, &rounded, sizeof rounded);
  }
}

template <at::ScalarType kType>
void round_stochastically(std::span<const float> values, char* bytes) {
  // from_blob takes no pointer to const, and this tensor is only read.
  const Tensor weights = at::from_blob(const_cast<float*>(values.data()), {std::ssize(values)}, at::kFloat);
  model::downcast_weights(weights, at::from_blob(bytes, weights.sizes(), kType));
}

bool scale_stays_finite(float magnitude) {
  return stays_finite<c10::Half>(magnitude / kQ8Max);
}

// Rounds as std::round does, in a form that vectorises.
int8_t round_to_int8(float value) {
  constexpr float kJustBelowHalf = 0x1.fffffep-2F;
  return static_cast<int8_t>(value + std::copysign(kJustBelowHalf, value));
}

// A Q8_0 block is an f16 scale followed by one signed byte per value. A base's weights lie anywhere between two
// quantised values, so rounding to nearest already keeps an update on average, with less noise than stochastic
// rounding.
void quantise_blocks(std::span<const float> values, char* bytes) {
  for (size_t first = 0; first < values.size(); first += kQ8Block) {
    const float scale = largest_magnitude(values.subspan(first, kQ8Block)) / kQ8Max;
    const float inverse = scale < std::numeric_limits<float>::min() ? 0 : 1 / scale;
    round_each<c10::Half>({&scale, 1}, bytes);
    bytes += sizeof(c10::Half);
    for (int64_t i = 0; i < kQ8Block; ++i) bytes[i] = static_cast<char>(round_to_int8(values[first + i] * inverse));
    bytes += kQ8Block;
  }
}

}  // namespace

const TensorType kF32{.name = "fp32",
                      .id = 0,
                      .file_type = 0,
                      .block_values = 1,
                      .block_bytes = 4,
                      .holds = stays_finite<float>,
                      .encode = round_each<float>};
const TensorType kF16{.name = "f16",
                      .id = 1,
                      .file_type = 1,
                      .block_values = 1,
                      .block_bytes = 2,
                      .holds = stays_finite<c10::Half>,
                      .encode = round_stochastically<at::kHalf>};
const TensorType kBf16{.name = "bf16",
                       .id = 30,
                       .file_type = 32,
                       .block_values = 1,
                       .block_bytes = 2,
                       .holds = stays_finite<c10::BFloat16>,
                       .encode = round_stochastically<at::kBFloat16>};
const TensorType kQ8{.name = "q8_0",
                     .id = 8,
                     .file_type = 7,
                     .block_values = kQ8Block,
                     .block_bytes = sizeof(c10::Half) + kQ8Block,
                     .holds = scale_stays_finite,
                     .encode = quantise_blocks};

const TensorType& tensor_type_named(std::string_view name) {
  for (const TensorType* type : {&kF32, &kF16, &kBf16}) {
    if (type->name == name) return *type;
  }
  expect(name == kQ8.name, "the option table allows only types that GGUF has");
  return kQ8;
}

float largest_magnitude(std::span<const float> values) {
  // Without their signs, floats order as their bits do, and NaN comes last.
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(std::abs(value)));
  return std::bit_cast<float>(largest);
}

}  // namespace braid::gguf
