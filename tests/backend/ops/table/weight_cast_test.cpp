#include "backend/ops/weight_cast.h"

#include <ATen/ops/empty.h>

#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

Tensor cast_to_precision(const Context& context, const Tensor& values) {
  const Tensor rounded = on(context, at::empty(values.sizes(), scalar_type(context.precision())));
  const WeightCast cast(context);
  cast(on(context, values), rounded);
  return rounded.cpu().to(at::kFloat);
}

TEST(WeightCast, BothFormsGiveTheSameBits) {
  for (const DType type : {DType::bf16, DType::f16}) {
    // Away from fp16's denormals, which the two may round differently.
    const auto compute = [](Context& context) {
      const Tensor values = at::randn({1001});
      const Tensor normal = values + values.sign() * 0.01;
      return std::vector{cast_to_precision(context, normal), cast_to_precision(context, normal.slice(0, 0, 1000))};
    };
    expect_same_in(type, compute, 0);
  }
}

TEST(WeightCast, KeepsWhatIsExactAndShowsSmallStepsOnAverage) {
  at::manual_seed(0);
  for (const Subject& subject : subjects_and_portable()) {
    for (const DType type : {DType::bf16, DType::f16}) {
      const Context context = subject.context(type);
      const Tensor start = (at::randn({200'000}) * 0.01 + 0.19).to(scalar_type(type)).to(at::kFloat);
      EXPECT_TRUE(cast_to_precision(context, start).equal(start));
      const Tensor steps = at::randn({200'000}).abs() * 1e-5;
      const Tensor seen = cast_to_precision(context, start + steps) - start;
      EXPECT_NEAR((seen.sum() / steps.sum()).item<double>(), 1, 0.2);
      EXPECT_LE(seen.abs().max().item<double>(), 0x1p-10);

      start[0].fill_(INFINITY);
      start.view(at::kInt)[1].fill_(-1);
      const Tensor odd = cast_to_precision(context, start);
      EXPECT_TRUE(odd[0].isinf().item<bool>() && odd[1].isnan().item<bool>());
    }
  }
}

}  // namespace
}  // namespace braid::ops
