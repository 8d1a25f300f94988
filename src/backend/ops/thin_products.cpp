#include "backend/ops/thin_products.h"

#include "backend/kernels/cuda/thin_tiles.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/matmul.h"

namespace braid::ops {
namespace {

// Above this, a product is no longer bound by memory, and cuBLAS is faster. It is the three ranks of 32 in q, k and v.
constexpr int64_t kThickestSide = 96;

bool is_in_whole_packs(const Tensor& matrix) {
  constexpr int64_t kPack = 8;
  const int dense = matrix.stride(1) == 1 ? 1 : 0;
  return matrix.size(dense) % kPack == 0 && matrix.stride(1 - dense) % kPack == 0 &&
         matrix.storage_offset() % kPack == 0;
}

bool suits_thin_kernel(const Product& product) {
  const auto& [a, b, out, factor] = product;
  const int64_t thinnest = std::min({a.size(0), a.size(1), b.size(1)});
  const bool types_suit = a.element_size() == 2 && b.dtype() == a.dtype() &&
                          (out.tensor.dtype() == a.dtype() || out.tensor.scalar_type() == at::kFloat);
  return thinnest > 0 && thinnest <= kThickestSide && types_suit && (a.stride(1) == 1 || b.stride(1) == 1) &&
         is_in_whole_packs(a) && is_in_whole_packs(b) && is_in_whole_packs(out.tensor);
}

}  // namespace

void multiply_thin(Context& context, std::span<const Product> products) {
  auto* fused = context.kernel_set().thin_products;
  // A product by itself is one launch in cuBLAS too.
  if (fused == nullptr || products.size() < 2 || products.size() > kernels::kMostThinProducts ||
      !std::ranges::all_of(products, suits_thin_kernel)) {
    for (const auto& [a, b, out, factor] : products) matmul(context, a, b, out, factor);
    return;
  }
  std::vector<kernels::ThinProduct> views;
  int64_t partial_floats = 0;
  for (const auto& [a, b, out, factor] : products) {
    count_matmul(context, a, b, out);
    views.push_back({operand(a), operand(b), rows(out.tensor), out.accumulate, static_cast<float>(factor)});
    partial_floats += kernels::cuda::ThinTiles(a.size(0), a.size(1), b.size(1)).partial_floats;
  }
  context.op_cost().launches -= std::ssize(products) - 1;
  const Tensor workspace = partial_floats > 0 ? context.empty({partial_floats}) : Tensor();
  if (context.dry()) return;
  fused(views, floats(workspace), partial_floats > 0 ? context.counters(kernels::cuda::kThinCounters) : nullptr);
}

}  // namespace braid::ops
