#pragma once

#include "backend/device/context.h"

// Products of x with weights, both quantised to 8 bits. Each row of x and each column of the weights has its own scale,
// so a token's result does not depend on the other tokens. Where the context lacks the kernel, the product is exact.
namespace braid::ops {

// What a layer's products may be rounded to, if the run asks for it.
struct Roundings {
  bool to_fp8 = false;
  bool to_int8 = false;
  bool forward_only = false;
};

// A matrix in fp8 or int8, with a scale for each row.
struct QuantizedRows {
  Tensor codes;
  Tensor scales;
};

// A tensor's rows in fp8, from the kernel that wrote the tensor. The next product then need not read it again.
struct Fp8Copy {
  Tensor original;
  QuantizedRows rows;

  // Allocates the copy of x, and returns the view in which a kernel writes it.
  kernels::Fp8Rows start(Context& context, const Tensor& x);
  bool is_of(const Tensor& x) const;
};

enum class Direction { forward, backward };

// Returns what the product with an [outputs, inputs] weight is rounded to: none, fp8 or int8.
QuantType rounding_of(const Context& context, Roundings allowed, Direction direction, at::IntArrayRef weight_shape);

// Both dimensions of the weights must be multiples of 16. In a weight's gradient, x is transposed and the depth runs
// over the tokens. It may then be of any size. `copy` is used if it is that of x.
void fp8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out,
                const Fp8Copy& copy = {});
// Rotates both operands first. See kernels::kHadamardSize.
void int8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out);

}  // namespace braid::ops
