#include "backend/ops/matmul.h"

#include <ATen/ops/full.h>

#include "backend/ops/glu.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

using Matmul = WithShapes;
INSTANTIATE_TEST_SUITE_P(Shapes, Matmul, WithShapes::all());

TEST_P(Matmul, InAnyTypes) {
  for (const at::ScalarType stored : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const auto compute = [&](Context& context) {
      const Tensor x = strided(context, rows, columns);
      const Tensor weight = strided(context, 21, columns).to(stored);
      const Tensor gradient = strided(context, rows, 21);
      const Tensor sum = strided(context, rows, columns);
      const Tensor first_write = on(context, at::full({21, columns}, NAN));
      const Tensor wide_sum = on(context, at::randn({21, columns}));
      matmul(context, gradient, weight, {sum, true});
      matmul(context, gradient.t(), x, {first_write});
      matmul(context, gradient.t(), x, {wide_sum, true});
      return Results{matmul(context, x, weight.t()), sum, first_write, wide_sum};
    };
    // Rounding grows with the root of a sum's length.
    expect_matches_portable(compute, columns > 1000 ? 6e-6 : 2e-6);
  }
}

// Loss scaling depends on it.
TEST(Fp16, AnOverflowStaysInfinite) {
  for (const Subject& subject : subjects()) {
    Context context = subject.context(DType::f16);
    const Tensor overflowed = glu(context, Activation::silu, on(context, at::full({8, 40}, 300, at::kHalf)));
    EXPECT_TRUE(overflowed.isinf().all().item<bool>()) << subject.name;
    EXPECT_FALSE(
        matmul(context, overflowed, on(context, at::full({20, 8}, 1e-3, at::kHalf))).isfinite().any().item<bool>())
        << subject.name;
  }
}

}  // namespace
}  // namespace braid::ops
