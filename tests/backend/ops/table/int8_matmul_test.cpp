#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/kron.h>
#include <ATen/ops/tensor.h>

#include "backend/kernels/cpu/gemm.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/lossy_matmul.h"
#include "base/arithmetic.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

// Returns the rows as an int8 product sees them: rotated, and rounded to this many steps on either side of zero.
Tensor rounded(const Tensor& rows, double steps) {
  const Tensor two = at::tensor({1.0, 1.0, 1.0, -1.0}).view({2, 2});
  const Tensor eight = at::kron(two, at::kron(two, two));
  const Tensor padded = at::constant_pad_nd(rows.cpu().to(at::kDouble), {0, round_up(rows.size(1), 64) - rows.size(1)});
  const Tensor rotated = padded.unflatten(1, {-1, 64}).matmul(at::kron(eight, eight) / 8).flatten(1);
  const Tensor step = rotated.abs().amax(1, true) / steps;
  return (rotated / step).round() * step;
}

double distance(const Tensor& found, const Tensor& expected) {
  return ((found.cpu() - expected).norm() / expected.norm()).item<double>();
}

// Adds the product that a CPU with AMX uses, if this CPU has the instructions that make it exact.
std::vector<Subject> int8_subjects() {
  std::vector<Subject> all = subjects();
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (all[0].kernel_set(DType::f32).int8_matmul == nullptr || !kernels::cpu::multiplies_natively(DType::bf16))
      return all;
    for (Subject subject : subjects()) {
      subject.name += " through oneDNN";
      subject.kernel_set = [](DType) { return KernelSet{{.int8_matmul = kernels::cpu::onednn_int8_matmul}}; };
      all.push_back(subject);
    }
  }
  return all;
}

TEST(Int8Matmul, IsTheProductOfTheRotatedAndRoundedOperands) {
  for (const Subject& subject : int8_subjects()) {
    current_spacing = subject.spacing;
    Context context = subject.context();
    for (const auto& [rows, inputs, outputs] :
         {std::array{1, 3, 1}, {19, 128, 50}, {260, 70, 9}, {3, 64, 270}, {2, 2112, 8}}) {
      for (const bool transposed : {false, true}) {
        at::manual_seed(0);
        const Tensor x = strided(context, rows, inputs);
        const Tensor weights = transposed ? strided(context, outputs, inputs).t() : strided(context, inputs, outputs);
        const Tensor out = strided(context, rows, outputs);
        const Tensor before = transposed ? out.cpu().clone() : out.cpu() * 0;
        int8_matmul(context, x, weights, {out, transposed});
        const auto error_with = [&](double steps) {
          return distance(out, before + rounded(x, 127).mm(rounded(weights.t(), steps).t()));
        };
        // Without VNNI the weights have 7 bits. A value on a boundary may round the other way, and plain rounding
        // without the rotation would be off by 1e-2.
        EXPECT_LT(std::min(error_with(127), error_with(63)), 5e-4) << subject.name << ", " << inputs << " inputs";
      }
    }
  }
}

TEST(Int8Matmul, IsCloseToTheExactProductInEveryPrecisionDespiteAnOutlier) {
  expect_matches_portable(
      [](Context& context) {
        const Tensor x = strided(context, 9, 256);
        x.select(1, 5).mul_(100);
        const Tensor weights = strided(context, 24, 256);
        weights.select(1, 5).zero_();
        const Tensor out = strided(context, 9, 24);
        int8_matmul(context, x, weights.t(), {out});
        return Results{out};
      },
      0.12);
}

TEST(Int8Matmul, GivesATokenTheSameBitsWhateverIsBesideItAndKeepsAnOverflow) {
  for (const Subject& subject : int8_subjects()) {
    Context context = subject.context();
    const Tensor x = strided(context, 20, 96);
    const Tensor weights = strided(context, 96, 24);
    x[3][7].fill_(INFINITY);
    x[4].zero_();
    const Tensor together = context.empty({20, 24});
    const Tensor alone = context.empty({1, 24});
    int8_matmul(context, x, weights, {together});
    int8_matmul(context, x.narrow(0, 17, 1), weights, {alone});
    EXPECT_TRUE(alone[0].equal(together[17])) << subject.name;
    EXPECT_TRUE(together[3].isnan().all().item<bool>()) << subject.name;
    EXPECT_FALSE(together[4].any().item<bool>()) << subject.name;
  }
}

}  // namespace
}  // namespace braid::ops
