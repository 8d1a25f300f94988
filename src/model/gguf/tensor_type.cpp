#include "model/gguf/tensor_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <ggml.h>

#include "base/error.h"
#include "model/export/exported_values.h"

namespace braid::gguf {
namespace {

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

// A block's scale is an f16, and is at most its largest magnitude over kLevels.
template <int kLevels>
bool scale_stays_finite(float magnitude) {
  return stays_finite<c10::Half>(magnitude / kLevels);
}

// A base's weights lie anywhere between two quantised values, so rounding to nearest already keeps an update on
// average, with less noise than stochastic rounding.
template <ggml_type kType>
void quantise(std::span<const float> values, char* bytes) {
  const int64_t block = ggml_blck_size(kType);
  at::parallel_for(0, std::ssize(values) / block, 64, [&](int64_t begin, int64_t end) {
    ggml_quantize_chunk(kType, values.data(), bytes, begin * block, end - begin, block, nullptr);
  });
}

template <ggml_type kType, int kLevels = 1>
TensorType quantised_type(std::string_view name, uint32_t file_type) {
  return {name,
          kType,
          file_type,
          ggml_blck_size(kType),
          static_cast<int64_t>(ggml_type_size(kType)),
          scale_stays_finite<kLevels>,
          quantise<kType>};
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
const TensorType kQ8 = quantised_type<GGML_TYPE_Q8_0, 127>("q8_0", 7);
const TensorType kQ6K = quantised_type<GGML_TYPE_Q6_K>("q6_k", 18);
const TensorType kQ5K = quantised_type<GGML_TYPE_Q5_K>("q5_k_m", 17);
const TensorType kQ51 = quantised_type<GGML_TYPE_Q5_1>("q5_1", 9);
const TensorType kQ50 = quantised_type<GGML_TYPE_Q5_0>("q5_0", 8);
const TensorType kQ4K = quantised_type<GGML_TYPE_Q4_K>("q4_k_m", 15);
const TensorType kQ40 = quantised_type<GGML_TYPE_Q4_0>("q4_0", 2);

const TensorType& tensor_type_named(std::string_view name) {
  for (const TensorType* type : {&kF32, &kF16, &kBf16, &kQ6K, &kQ5K, &kQ4K, &kQ40}) {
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
