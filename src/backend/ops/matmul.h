#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// out (+)= a b. Either factor may be a transposed view or a slice, and all three may be in any type.
// The sums are taken in fp32.
void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out);
Tensor matmul(Context& context, const Tensor& a, const Tensor& b);

// Whether multiply_few_rows takes this x. The weights, [outputs, inputs] and dense, may then be quantised.
bool has_few_rows(const Context& context, const Tensor& x);
void multiply_few_rows(Context& context, const Tensor& x, const Tensor& weights, QuantType quant_type,
                       const Destination& out);

// Whether rounded_matmul rounds: the context has fp8, and both sides of the weights are multiples of 16.
bool rounds_to_fp8(const Context& context, at::IntArrayRef weights_shape);
// matmul, with both factors rounded to fp8 where that can be done. Each row of x has its own scale, so its result does
// not depend on the others.
void rounded_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out);

}  // namespace braid::ops
