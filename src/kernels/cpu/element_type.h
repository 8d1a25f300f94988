#pragma once

#include <hwy/base.h>

#include "core/dtype.h"

namespace braid::kernels::cpu {

// Calls body with a value of the C++ type, so that one kernel serves all three.
template <typename Body>
void with_type(DType type, const Body& body) {
  if (type == DType::f32) return body(float{});
  if (type == DType::bf16) return body(hwy::bfloat16_t{});
  return body(hwy::float16_t{});
}

}  // namespace braid::kernels::cpu
