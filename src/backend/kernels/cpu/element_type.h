#pragma once

#include <hwy/base.h>

#include "base/specs/dtype.h"

namespace braid::kernels::cpu {

// Calls `body` with a value of the matching C++ type, so that one kernel serves all three dtypes.
template <typename Body>
void with_type(DType type, const Body& body) {
  if (type == DType::f32) return body(float{});
  if (type == DType::bf16) return body(hwy::bfloat16_t{});
  return body(hwy::float16_t{});
}

// Calls body<kQuantType>(). The type must not be `none`, or one of ggml's.
template <typename Body>
void with_quant_type(QuantType quant_type, const Body& body) {
  if (quant_type == QuantType::nf4) return body.template operator()<QuantType::nf4>();
  if (quant_type == QuantType::int8) return body.template operator()<QuantType::int8>();
  return body.template operator()<QuantType::fp8>();
}

}  // namespace braid::kernels::cpu
