#include "backend/ops/matmul.h"

#include <ATen/ops/addmm.h>

#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::ops {
namespace {

// The portable matmul upcasts 16-bit weights this many columns at a time, and so never holds a whole LM head in fp32.
constexpr int64_t kUpcastColumns = 8192;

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

void run_gemm(Context& context, const kernels::cpu::Gemm& gemm) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    const int64_t bytes = gemm.workspace_bytes(context.dry() ? &context.gemm_shapes() : nullptr);
    const Tensor workspace = bytes > 0 ? context.empty({bytes}, at::kByte) : Tensor();
    if (!context.dry()) gemm.run(bytes > 0 ? workspace.data_ptr() : nullptr);
  }
}

void onednn_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  if constexpr (kernels::cpu::kHasOneDnn) run_gemm(context, {operand(a), operand(b), rows(out.tensor), out.accumulate});
}

bool suits_few_rows(const Context& context, const Tensor& a, const Tensor& b) {
  return has_few_rows(context, a, QuantType::none) && b.stride(0) == 1 && b.stride(1) == b.size(0);
}

// Both operands have the same 16-bit dtype. BLAS can output that dtype or fp32.
void device_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out, double factor) {
  const bool same_dtype = out.tensor.dtype() == a.dtype();
  Tensor sums = same_dtype ? out.tensor : converted(context, out.tensor, DType::f32);
  if (context.dry()) return;
  const int beta = out.accumulate ? 1 : 0;
  if (same_dtype) {
    at::addmm_out(sums, sums, a, b, beta, factor);
  } else {
    at::addmm_out(sums, sums, a, b, at::kFloat, beta, factor);
  }
  out.tensor.copy_(sums);
}

}  // namespace

void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out, double factor) {
  const Tensor& result = out.tensor;
  expect(a.size(1) == b.size(0) && a.size(0) == result.size(0) && b.size(1) == result.size(1), "factors' shapes agree");
  expect(factor == 1 || !out.accumulate, "only a product that overwrites has a factor");
  const KernelSet& kernel_set = context.kernel_set();
  if (suits_few_rows(context, a, b)) {
    multiply_few_rows(context, a, b, QuantType::none, out);
  } else {
    count_matmul(context, a, b, out);
    if (a.numel() > 0 && kernel_set.device_gemm && a.dtype() == b.dtype())
      return device_matmul(context, a, b, out, factor);
    (a.numel() > 0 && kernel_set.onednn_gemm ? onednn_matmul : portable_matmul)(context, a, b, out);
  }
  if (factor != 1) scale(context, result, factor);
}

void multiply_addends(Context& context, std::span<const Addend> addends, const Destination& out) {
  std::vector<Product> products;
  for (const auto& [a, b, first_column, beside] : addends) {
    if (beside) products.push_back(*beside);
    products.push_back({a, b, {out.tensor.narrow(1, first_column, b.size(1)), out.accumulate}});
  }
  multiply_thin(context, products);
}

bool try_matmul_with_addends(Context& context, const Tensor& a, const Tensor& b, std::span<const Addend> addends,
                             const Destination& out) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (!context.kernel_set().onednn_gemm || a.numel() == 0 || suits_few_rows(context, a, b)) return false;
    std::vector<kernels::cpu::GemmAddend> views;
    for (const Addend& addend : addends) views.push_back({operand(addend.a), operand(addend.b), addend.first_column});
    const kernels::cpu::Gemm gemm{
        .a = operand(a), .b = operand(b), .out = rows(out.tensor), .accumulate = out.accumulate, .addends = views};
    if (!gemm.supports_its_addends()) return false;
    count_matmul(context, a, b, out);
    for (const Addend& addend : addends) {
      count_matmul(context, addend.a, addend.b, {});
      if (addend.beside) multiply_thin(context, {&*addend.beside, 1});
    }
    run_gemm(context, gemm);
    return true;
  }
  return false;
}

// ATen gives a bias of one dimension to cuBLASLt's epilogue.
bool try_matmul_with_bias(Context& context, const Tensor& a, const Tensor& b, const Tensor& bias, Tensor out) {
  const bool has_one_dtype = b.dtype() == a.dtype() && bias.dtype() == a.dtype() && out.dtype() == a.dtype();
  if (!context.kernel_set().device_gemm || a.numel() == 0 || !has_one_dtype || !out.is_contiguous()) return false;
  count_matmul(context, a, b, {out});
  if (!context.dry()) at::addmm_out(out, bias, a, b);
  return true;
}

void count_matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  OpCost& cost = context.op_cost();
  cost.flops += 2 * a.numel() * b.size(1);
  cost.traffic_bytes += static_cast<int64_t>(b.nbytes() + (out.accumulate ? out.tensor.nbytes() : 0));
  ++cost.launches;
}

bool has_few_rows(const Context& context, const Tensor& x, QuantType quant_type) {
  const auto limit = context.kernel_set().few_rows_limit;
  return limit != nullptr && !is_ggml(quant_type) && x.numel() > 0 && x.size(0) <= limit(quant_type) &&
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

Tensor matmul(Context& context, const Tensor& a, const Tensor& b, double factor) {
  Tensor out = context.activations({a.size(0), b.size(1)});
  matmul(context, a, b, {out}, factor);
  return out;
}

}  // namespace braid::ops
