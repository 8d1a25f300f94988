#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>

#include "ops/attention.h"
#include "ops/dropout.h"
#include "ops/log_probs.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/optimizer.h"
#include "ops/swiglu.h"
#include "tests/ops/both_forms.h"

namespace braid::ops {
namespace {

using Results = std::vector<Tensor>;

// Rows and columns: none, less than a vector, whole vectors, and a ragged tail.
class FusedOp : public testing::TestWithParam<std::pair<int64_t, int64_t>> {
 protected:
  const int64_t rows = GetParam().first;
  const int64_t columns = GetParam().second;
};
INSTANTIATE_TEST_SUITE_P(Shapes, FusedOp,
                         testing::Values(std::pair{0, 8}, std::pair{1, 2}, std::pair{3, 64}, std::pair{37, 150}));

TEST_P(FusedOp, Matmul) {
  for (const at::ScalarType stored : {at::kFloat, at::kBFloat16, at::kHalf}) {
    expect_same_in_both_forms([&](Context& context) {
      const Tensor x = strided(context, rows, columns);
      const Tensor weight = strided(context, 21, columns).to(stored);
      const Tensor gradient = strided(context, rows, 21);
      const Tensor sum = strided(context, rows, columns);
      const Tensor first_write = at::full({21, columns}, NAN);
      matmul(context, gradient, weight, {sum, true});
      matmul(context, gradient.t(), x, {first_write});
      return Results{matmul(context, x, weight.t()), sum, first_write};
    });
  }
}

TEST_P(FusedOp, RmsNorm) {
  expect_same_in_both_forms([&](Context& context) {
    const Tensor x = strided(context, rows, columns);
    const Tensor branch = strided(context, rows, columns);
    const NormWeight weight{at::randn({columns}).to(at::kBFloat16), 1e-2};
    Results results{
        rms_norm(context, x, weight),   rms_norm(context, x, weight, branch), branch,
        at::full({columns}, NAN),       strided(context, rows, columns),      strided(context, rows, columns),
        strided(context, rows, columns)};
    rms_norm_backward(context, results[4], x, weight, {results[3]});
    rms_norm_backward(context, results[5], x, weight, {results[3], true}, branch);
    rms_norm_backward(context, results[6], x, weight, {});
    return results;
  });
}

TEST_P(FusedOp, Rope) {
  for (const bool normalised : {false, true}) {
    expect_same_in_both_forms([&](Context& context) {
      const auto three_heads = [&] { return strided(context, rows, 3 * columns).unflatten(1, {3, columns}); };
      const Tensor x = three_heads();
      const Tensor gradient = three_heads();
      const Tensor angles = at::randn({rows, columns});
      const NormWeight weight{normalised ? at::randn({columns}) : Tensor(), 1e-2};
      const Tensor weight_gradient = at::randn({columns});
      rope_backward(context, gradient, x, angles, weight, {normalised ? weight_gradient : Tensor()});
      return Results{rope(context, x, angles, weight), x, gradient, weight_gradient};
    });
  }
}

TEST_P(FusedOp, Swiglu) {
  for (const double spread : {1, 30}) {
    expect_same_in_both_forms([&](Context& context) {
      const Tensor gate_up = strided(context, rows, 2 * columns).mul_(spread);
      const Tensor out = swiglu(context, gate_up);
      swiglu_backward(context, strided(context, rows, columns), gate_up);
      return Results{out, gate_up};
    });
  }
}

TEST_P(FusedOp, LogProbs) {
  for (const double offset : {-300, 0, 300}) {
    expect_same_in_both_forms(
        [&](Context& context) {
          const Tensor logits = strided(context, rows, 9 * columns).mul_(20).add_(offset);
          const Tensor targets = at::randint(9 * columns, {rows}, at::kLong);
          const LogProbs scores = log_probs(context, logits, targets);
          log_probs_backward(context, logits, targets, scores.log_sums, at::randn({rows}));
          return Results{scores.of_targets, scores.log_sums, logits};
        },
        2e-5);
  }
}

TEST_P(FusedOp, Dropout) {
  expect_same_in_both_forms([&](Context& context) {
    return Results{dropout(context, strided(context, rows, columns),
                           at::randint(-(1LL << 62), 1LL << 62, {rows}, at::kLong), ~0ULL, 0.3)};
  });
}

TEST_P(FusedOp, AdamW) {
  expect_same_in_both_forms([&](Context& context) {
    const int64_t count = 301 * rows * columns + 1;
    Results state{at::randn({count}), strided(context, 1, count)[0], at::randn({count}), at::rand({count}),
                  at::randn({1})};
    sum_of_squares(context, state[1], state[4][0]);
    adamw(context, {0.5F, 0.9F, 0.1F, 0.99F, 0.01F, 0.3F, 2.F, 1e-3F}, state[0], state[1], state[2], state[3]);
    return state;
  });
}

TEST(Dropout, DropsItsShareAndKeepsTheMean) {
  Context context(at::kCPU, Kernels::fastest);
  const Tensor out = dropout(context, at::full({300, 300}, 1.F), at::randint(1 << 30, {300}, at::kLong), 1, 0.25);
  EXPECT_NEAR((out == 0).to(at::kFloat).mean().item<double>(), 0.25, 0.01);
  EXPECT_NEAR(out.mean().item<double>(), 1, 0.01);
}

TEST(LogProbs, OneNanLogitReachesTheLoss) {
  Context context(at::kCPU, Kernels::fastest);
  const Tensor logits = at::randn({1, 100});
  logits[0][50].fill_(NAN);
  EXPECT_TRUE(log_probs(context, logits, at::full({1}, 3, at::kLong)).of_targets.isnan().item<bool>());
}

// Loss scaling depends on it.
TEST(Fp16, AnOverflowStaysInfinite) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    Context context(at::kCPU, Kernels::fastest, DType::f16);
    const Tensor overflowed = swiglu(context, at::full({8, 40}, 300, at::kHalf));
    EXPECT_TRUE(overflowed.isinf().all().item<bool>()) << hwy::TargetName(target);
    EXPECT_FALSE(matmul(context, overflowed, at::full({20, 8}, 1e-3, at::kHalf)).isfinite().any().item<bool>())
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

struct AttentionCase {
  int64_t query_heads;
  int64_t kv_heads;
  int64_t size;
  int64_t window;
};

class FusedAttention : public testing::TestWithParam<AttentionCase> {
 protected:
  static Qkv random_qkv(const Context& context, int64_t queries, int64_t keys) {
    const auto heads = [&](int64_t tokens, int64_t count) {
      return strided(context, tokens, count * GetParam().size).unflatten(1, {count, GetParam().size});
    };
    return {heads(queries, GetParam().query_heads).mul_(2), heads(keys, GetParam().kv_heads),
            heads(keys, GetParam().kv_heads)};
  }
};
INSTANTIATE_TEST_SUITE_P(Shapes, FusedAttention,
                         testing::Values(AttentionCase{9, 3, 64, 0}, AttentionCase{2, 2, 10, 0},
                                         AttentionCase{7, 1, 128, 100}, AttentionCase{1, 1, 82, 3},
                                         AttentionCase{4, 2, 48, 1}));

TEST_P(FusedAttention, PackedRowsForwardAndBackward) {
  std::vector<AttentionSpan> spans;
  int64_t tokens = 0;
  for (const int64_t length : {1, 97, 2, 270, 64})
    spans.push_back({tokens, length, std::exchange(tokens, tokens + length), length});
  expect_same_in_both_forms(
      [&](Context& context) {
        const Qkv qkv = random_qkv(context, tokens, tokens);
        const Qkv gradients = random_qkv(context, tokens, tokens);
        const AttentionMask mask{spans, GetParam().window};
        const Attended attended = attention(context, qkv, mask);
        attention_backward(context, qkv, mask, attended, random_qkv(context, tokens, 0).q, gradients);
        return Results{attended.out, attended.log_sums, gradients.v, gradients.q + qkv.q, gradients.k + qkv.k};
      },
      1e-5);
}

TEST_P(FusedAttention, QueriesAfterCachedKeys) {
  const std::vector<AttentionSpan> spans{{0, 1, 0, 200}, {1, 70, 210, 170}};
  expect_same_in_both_forms([&](Context& context) {
    return Results{attention(context, random_qkv(context, 71, 400), {spans, GetParam().window}).out};
  });
}

}  // namespace
}  // namespace braid::ops
