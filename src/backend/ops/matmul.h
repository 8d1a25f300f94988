#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// out (+)= a b, accumulated in fp32. Either operand may be a transposed view or a slice, and all three tensors may have
// any dtype.
void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out);
Tensor matmul(Context& context, const Tensor& a, const Tensor& b);

// Whether multiply_few_rows supports this x. The weights, [outputs, inputs] and contiguous, may then be quantised.
bool has_few_rows(const Context& context, const Tensor& x);
void multiply_few_rows(Context& context, const Tensor& x, const Tensor& weights, QuantType quant_type,
                       const Destination& out);

// Whether fp8_matmul uses fp8: the context has the kernel, and both dimensions of the weights are multiples of 16.
bool rounds_to_fp8(const Context& context, at::IntArrayRef weights_shape);
// A matmul with both operands quantised to fp8 where possible. Each row of x has its own scale, so its result does not
// depend on the other rows.
void fp8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out);

}  // namespace braid::ops
