#pragma once

#include "ops/context.h"

namespace braid::ops {

// out (+)= a b. Either factor may be a transposed view or a slice, and all three may be in any type.
// The sums are taken in fp32.
void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out);
Tensor matmul(Context& context, const Tensor& a, const Tensor& b);

}  // namespace braid::ops
