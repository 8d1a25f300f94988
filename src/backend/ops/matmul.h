#pragma once

#include <optional>

#include "backend/ops/thin_products.h"

namespace braid::ops {

// out (+)= a b, accumulated in fp32. Either operand may be a transposed view or a slice, and all three tensors may have
// any dtype. A product that is not accumulated may be multiplied by `factor`.
void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out, double factor = 1);
Tensor matmul(Context& context, const Tensor& a, const Tensor& b, double factor = 1);

// A thin product that goes to the columns from `first_column` on, as a LoRA adapter's does.
struct Addend {
  Tensor a;
  Tensor b;
  int64_t first_column = 0;
  std::optional<Product> beside{};  // another thin product to compute, which a GPU does in the same launch
};

void multiply_addends(Context& context, std::span<const Addend> addends, const Destination& out);
// Computes out (+)= a b plus the addends in one pass, if the device can, and returns whether it did.
bool try_matmul_with_addends(Context& context, const Tensor& a, const Tensor& b, std::span<const Addend> addends,
                             const Destination& out);

// Computes out = a b + bias in one pass, if the device can, and returns whether it did. The bias is one row.
bool try_matmul_with_bias(Context& context, const Tensor& a, const Tensor& b, const Tensor& bias, Tensor out);

// Adds a product to the context's op_cost().
void count_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out);

// Whether multiply_few_rows supports this x with such weights, which are [outputs, inputs] and contiguous.
bool has_few_rows(const Context& context, const Tensor& x, QuantType quant_type);
void multiply_few_rows(Context& context, const Tensor& x, const Tensor& weights, QuantType quant_type,
                       const Destination& out);

}  // namespace braid::ops
