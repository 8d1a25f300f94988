#include "backend/ops/thin_products.h"

#include <ATen/ops/full.h>

#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

// The sizes are tokens, outputs and rank. They cover a part of a square, ragged tiles, and splits along each depth.
TEST(ThinProducts, AreAnAdaptersProducts) {
  for (const auto& [tokens, outputs, rank] :
       {std::array<int64_t, 3>{0, 16, 8}, {1, 8, 8}, {67, 136, 24}, {9, 584, 16}, {777, 72, 80}}) {
    const auto compute = [&](Context& context) {
      const Tensor gradient = strided(context, tokens, outputs);
      const Tensor low_rank = strided(context, tokens, rank);
      const Tensor b = strided(context, outputs, rank);
      const Results results{strided(context, tokens, outputs), strided(context, tokens, rank).fill_(NAN),
                            on(context, at::full({outputs, rank}, NAN)), on(context, at::randn({rank, outputs}))};
      const std::array products{Product{low_rank, b.t(), {results[0], true}}, Product{gradient, b, {results[1]}, 0.5},
                                Product{gradient.t(), low_rank, {results[2]}},
                                Product{low_rank.t(), gradient, {results[3], true}}};
      for (int run = 0; run < 2; ++run) multiply_thin(context, products);
      return results;
    };
    expect_same_in(DType::bf16, compute, 0x1p-8);
    expect_same_in(DType::f16, compute, 0x1p-11);
  }
}

}  // namespace
}  // namespace braid::ops
