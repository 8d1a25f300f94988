#include "backend/ops/lossy_matmul.h"

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/aten_private.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"

namespace braid::ops {
namespace {

// `shape` is that of the codes, which may have more rows than x. Those are left unwritten.
QuantizedRows quantize(Context& context, kernels::EncodeRows* encode, const Tensor& x, at::IntArrayRef shape,
                       at::ScalarType type) {
  const Tensor dense = x.stride(1) == 1 ? x : cloned(context, x);
  QuantizedRows quantized{context.empty(shape, type), context.empty({x.size(0)})};
  if (!context.dry()) encode(rows(dense), static_cast<uint8_t*>(quantized.codes.data_ptr()), floats(quantized.scales));
  return quantized;
}

QuantizedRows to_fp8(Context& context, const Tensor& x) {
  const KernelSet& kernel_set = context.kernel_set();
  if (x.stride(1) == 1) return quantize(context, kernel_set.encode_fp8_rows, x, x.sizes(), at::kFloat8_e4m3fn);
  QuantizedRows quantized{context.empty({x.size(0), round_up(x.size(1), kernels::kFp8Multiple)}, at::kFloat8_e4m3fn),
                          context.empty({x.size(0)})};
  const Tensor largest = context.zeros({x.size(0)});
  if (!context.dry()) {
    kernel_set.encode_fp8_columns(rows(x.t()), static_cast<uint8_t*>(quantized.codes.data_ptr()),
                                  floats(quantized.scales), static_cast<uint32_t*>(largest.data_ptr()));
  }
  return quantized;
}

void count_lossy_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out) {
  count_matmul(context, x, weights, out);
  context.op_cost().flops_in_8_bits += 2 * x.numel() * weights.size(1);
}

void cublas_int8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out) {
  const auto to_int8 = [&](const Tensor& matrix) {
    constexpr int64_t kRowMultiple = 32;  // which cuBLASLt needs
    return quantize(context, context.kernel_set().encode_int8_rows, matrix,
                    {round_up(matrix.size(0), kRowMultiple), round_up(matrix.size(1), kernels::kHadamardSize)},
                    at::kChar);
  };
  const QuantizedRows left = to_int8(x);
  const QuantizedRows right = to_int8(weights.t());
  const Tensor sums = context.empty({left.codes.size(0), right.codes.size(0)}, at::kInt);
  if (context.dry()) return;
  multiply_int8(left.codes, right.codes, sums);
  context.kernel_set().scale_sums(sums.const_data_ptr<int32_t>(), sums.stride(0), floats(left.scales),
                                  floats(right.scales), rows(out.tensor), out.accumulate);
}

}  // namespace

kernels::Fp8Rows Fp8Copy::start(Context& context, const Tensor& x) {
  *this = {x, {context.empty(x.sizes(), at::kFloat8_e4m3fn), context.empty({x.size(0)})}};
  return {static_cast<uint8_t*>(rows.codes.data_ptr()), floats(rows.scales)};
}

bool Fp8Copy::is_of(const Tensor& x) const {
  return original.defined() && x.is_alias_of(original) && x.storage_offset() == original.storage_offset() &&
         x.sizes() == original.sizes() && x.strides() == original.strides();
}

QuantType rounding_of(const Context& context, Roundings allowed, Direction direction, at::IntArrayRef weight_shape) {
  if (allowed.forward_only && direction == Direction::backward) return QuantType::none;
  const LossyGemm asked = context.kernel_set().lossy_gemm;
  if (asked == LossyGemm::fp8 && allowed.to_fp8 && weight_shape[0] % kernels::kFp8Multiple == 0 &&
      weight_shape[1] % kernels::kFp8Multiple == 0)
    return QuantType::fp8;
  const bool asks_int8 =
      asked == LossyGemm::int8 || (asked == LossyGemm::int8_backward && direction == Direction::backward);
  return asks_int8 && allowed.to_int8 ? QuantType::int8 : QuantType::none;
}

void fp8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out, const Fp8Copy& copy) {
  if (x.numel() == 0 || context.kernel_set().encode_fp8_rows == nullptr) return matmul(context, x, weights, out);
  count_lossy_matmul(context, x, weights, out);
  const QuantizedRows left = copy.is_of(x) ? copy.rows : to_fp8(context, x);
  const QuantizedRows right = to_fp8(context, weights.t());
  const bool direct = !out.accumulate && out.tensor.is_contiguous() && out.tensor.dtype() == x.dtype();
  const Tensor product = direct ? out.tensor : context.activations(out.tensor.sizes());
  if (context.dry()) return;
  multiply_fp8(left, right, product);
  if (out.accumulate) {
    out.tensor.add_(product);
  } else {
    out.tensor.copy_(product);
  }
}

void int8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out) {
  const KernelSet& kernel_set = context.kernel_set();
  if (x.numel() == 0 || !kernel_set.has_int8_gemm()) return matmul(context, x, weights, out);
  count_lossy_matmul(context, x, weights, out);
  if (kernel_set.int8_matmul == nullptr) return cublas_int8_matmul(context, x, weights, out);
  const Tensor workspace = context.empty({kernels::cpu::int8_matmul_workspace(x.size(0), x.size(1), weights.size(1))});
  if (!context.dry())
    kernel_set.int8_matmul(operand(x), operand(weights).t(), rows(out.tensor), out.accumulate, floats(workspace));
}

}  // namespace braid::ops
