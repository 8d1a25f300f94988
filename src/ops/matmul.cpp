#include "ops/matmul.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/cpu/gemm.h"
#include "ops/kernel_views.h"

namespace braid::ops {
namespace {

// The portable form widens 16-bit weights this many columns at a time, so that it never holds a whole head in fp32.
constexpr int64_t kWidenedColumns = 8192;

kernels::Factor factor(const Tensor& tensor) {
  expect(tensor.stride(0) == 1 || tensor.stride(1) == 1, "a factor is dense along one axis");
  return {tensor.const_data_ptr(), dtype_of(tensor), tensor.size(0),
          tensor.size(1),          tensor.stride(0), tensor.stride(1)};
}

void portable_matmul(const Tensor& a, const Tensor& b, const Destination& out) {
  const int64_t step = b.scalar_type() == at::kFloat ? b.size(1) : even_part(b.size(1), kWidenedColumns);
  const Tensor left = wide(a);
  for (int64_t column = 0; column < b.size(1); column += step) {
    const Tensor part = out.tensor.slice(1, column, column + step);
    part.copy_(wide(part).addmm_(left, wide(b.slice(1, column, column + step)), out.accumulate ? 1 : 0));
  }
}

}  // namespace

void matmul(Context& context, const Tensor& a, const Tensor& b, const Destination& out) {
  const Tensor& result = out.tensor;
  expect(a.size(1) == b.size(0) && a.size(0) == result.size(0) && b.size(1) == result.size(1), "factors' shapes agree");
  context.count_flops(2 * a.numel() * b.size(1));
  if (a.numel() == 0 || !context.fused_cpu()) {
    if (!context.dry()) portable_matmul(a, b, out);
    return;
  }
  const kernels::cpu::Gemm gemm{factor(a), factor(b), rows(result), out.accumulate};
  const int64_t bytes = gemm.workspace_bytes();
  const Tensor workspace = bytes > 0 ? context.empty({bytes}, at::kByte) : Tensor();
  if (!context.dry()) gemm.run(bytes > 0 ? workspace.data_ptr() : nullptr);
}

Tensor matmul(Context& context, const Tensor& a, const Tensor& b) {
  Tensor out = context.activations({a.size(0), b.size(1)});
  matmul(context, a, b, {out});
  return out;
}

}  // namespace braid::ops
