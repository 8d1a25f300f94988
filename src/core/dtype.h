#pragma once

#include <cstdint>
#include <string_view>

namespace braid {

// The types that weights are stored in, and that layers compute in.
enum class DType { f32, bf16, f16 };

constexpr int64_t size_of(DType type) {
  return type == DType::f32 ? 4 : 2;
}

// How AdamW's moments are held.
enum class MomentType { f32, bf16, int8 };

// As the options spell it.
constexpr std::string_view name_of(DType type) {
  if (type == DType::f32) return "fp32";
  return type == DType::bf16 ? "bf16" : "fp16";
}

constexpr DType type_named(std::string_view name) {
  if (name == name_of(DType::f32)) return DType::f32;
  return name == name_of(DType::bf16) ? DType::bf16 : DType::f16;
}

}  // namespace braid
