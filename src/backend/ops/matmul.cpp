#include "backend/ops/matmul.h"

#include <ATen/ops/addmm.h>

#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/aten_private.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::ops {
namespace {

// The portable matmul upcasts 16-bit weights this many columns at a time, and so never holds a whole LM head in fp32.
constexpr int64_t kUpcastColumns = 8192;

[[maybe_unused]] kernels::GemmOperand factor(const Tensor& tensor) {
  expect(tensor.stride(0) == 1 || tensor.stride(1) == 1, "a factor is dense along one axis");
  return {tensor.const_data_ptr(), dtype_of(tensor), tensor.size(0),
          tensor.size(1),          tensor.stride(0), tensor.stride(1)};
}

void portable_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  const int64_t step = b.scalar_type() == at::kFloat ? b.size(1) : balanced_chunk_size(b.size(1), kUpcastColumns);
  const auto upcast_elements = [](const Tensor& x, int64_t elements) {
    return x.scalar_type() == at::kFloat ? 0 : elements;
  };
  context.count_workspace(size_of(DType::f32) * (upcast_elements(a, a.numel()) + upcast_elements(b, b.size(0) * step) +
                                                 upcast_elements(out.tensor, a.size(0) * step)));
  if (context.dry()) return;
  const Tensor left = upcast(a);
  for (int64_t column = 0; column < b.size(1); column += step) {
    const Tensor part = out.tensor.slice(1, column, column + step);
    part.copy_(upcast(part).addmm_(left, upcast(b.slice(1, column, column + step)), out.accumulate ? 1 : 0));
  }
}

void onednn_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    const kernels::cpu::Gemm gemm{factor(a), factor(b), rows(out.tensor), out.accumulate};
    const int64_t bytes = gemm.workspace_bytes(context.dry() ? &context.gemm_shapes() : nullptr);
    const Tensor workspace = bytes > 0 ? context.empty({bytes}, at::kByte) : Tensor();
    if (!context.dry()) gemm.run(bytes > 0 ? workspace.data_ptr() : nullptr);
  }
}

// Both operands have the same 16-bit dtype. BLAS can output that dtype or fp32.
void device_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  const bool same_dtype = out.tensor.dtype() == a.dtype();
  Tensor sums = same_dtype ? out.tensor : converted(context, out.tensor, DType::f32);
  if (context.dry()) return;
  const int beta = out.accumulate ? 1 : 0;
  if (same_dtype) {
    at::addmm_out(sums, sums, a, b, beta);
  } else {
    at::addmm_out(sums, sums, a, b, at::kFloat, beta);
  }
  out.tensor.copy_(sums);
}

QuantizedRows quantize_to_fp8(Context& context, const Tensor& x) {
  const Tensor dense = x.stride(1) == 1 ? x : context.activations(x.sizes());
  copy(context, x, dense);
  QuantizedRows quantized{context.empty(x.sizes(), at::kFloat8_e4m3fn), context.empty({x.size(0)})};
  if (!context.dry())
    context.kernel_set().encode_rows(rows(dense), static_cast<uint8_t*>(quantized.codes.data_ptr()),
                                     floats(quantized.scales));
  return quantized;
}

}  // namespace

void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  const Tensor& result = out.tensor;
  expect(a.size(1) == b.size(0) && a.size(0) == result.size(0) && b.size(1) == result.size(1), "factors' shapes agree");
  if (has_few_rows(context, a) && b.stride(0) == 1 && b.stride(1) == b.size(0))
    return multiply_few_rows(context, a, b, QuantType::none, out);
  context.op_cost().flops += 2 * a.numel() * b.size(1);
  context.op_cost().traffic_bytes += static_cast<int64_t>(b.nbytes() + (out.accumulate ? result.nbytes() : 0));
  const KernelSet& kernel_set = context.kernel_set();
  if (a.numel() > 0 && kernel_set.onednn_gemm) return onednn_matmul(context, a, b, out);
  if (a.numel() > 0 && kernel_set.device_gemm && a.dtype() == b.dtype()) return device_matmul(context, a, b, out);
  portable_matmul(context, a, b, out);
}

bool has_few_rows(const Context& context, const Tensor& x) {
  return context.kernel_set().multiply_few_rows != nullptr && x.numel() > 0 && x.size(0) <= kernels::kFewRows &&
         x.size(1) % kQuantBlock == 0 && x.stride(1) == 1;
}

void multiply_few_rows(Context& context, const Tensor& x, const Tensor& weights, QuantType quant_type,
                       const Destination& out) {
  context.op_cost().flops += 2 * x.numel() * out.tensor.size(1);
  context.op_cost().traffic_bytes += static_cast<int64_t>(weights.nbytes());
  const Tensor workspace = context.empty({x.numel()});
  if (context.dry()) return;
  context.kernel_set().multiply_few_rows(rows(x), {weights.const_data_ptr(), dtype_of(weights), quant_type},
                                         rows(out.tensor), out.accumulate, floats(workspace));
}

bool rounds_to_fp8(const Context& context, at::IntArrayRef weights_shape) {
  return context.kernel_set().encode_rows != nullptr && weights_shape[0] % 16 == 0 && weights_shape[1] % 16 == 0;
}

void fp8_matmul(Context& context, const Tensor& x, const Tensor& weights, const Destination& out) {
  if (x.numel() == 0 || !rounds_to_fp8(context, weights.sizes())) return matmul(context, x, weights, out);
  context.op_cost().flops += 2 * x.numel() * weights.size(1);
  const QuantizedRows left = quantize_to_fp8(context, x);
  const QuantizedRows right = quantize_to_fp8(context, weights.t());
  const bool direct = !out.accumulate && out.tensor.is_contiguous() && out.tensor.dtype() == x.dtype();
  const Tensor product = direct ? out.tensor : context.activations(out.tensor.sizes());
  if (context.dry()) return;
  multiply_quantized(left, right, product);
  if (out.accumulate) {
    out.tensor.add_(product);
  } else {
    out.tensor.copy_(product);
  }
}

Tensor matmul(Context& context, const Tensor& a, const Tensor& b) {
  Tensor out = context.activations({a.size(0), b.size(1)});
  matmul(context, a, b, {out});
  return out;
}

}  // namespace braid::ops
