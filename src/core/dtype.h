#pragma once

#include <cstdint>

namespace braid {

// The types that weights are stored in.
enum class DType { f32, bf16, f16 };

constexpr int64_t size_of(DType type) {
  return type == DType::f32 ? 4 : 2;
}

}  // namespace braid
