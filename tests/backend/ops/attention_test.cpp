#include "backend/ops/attention_kernels.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

struct AttentionCase {
  int64_t query_heads;
  int64_t kv_heads;
  int64_t size;
  AttentionScores scores{};
  bool has_sinks = false;
};

// Each kernel alone, since the first that suits a call would hide the others.
std::vector<Subject> attention_subjects() {
  const std::pair<const char*, const AttentionKernel * KernelSet::*> members[] = {
      {" cpu", &KernelSet::cpu_attention},
      {" cudnn", &KernelSet::cudnn_attention},
      {" flash", &KernelSet::flash_attention},
      {" efficient", &KernelSet::efficient_attention}};
  std::vector<Subject> all;
  for (const Subject& subject : subjects()) {
    if (subject.kernel_set(DType::f16).tiled_attention != nullptr) {
      all.push_back(subject);
      all.back().name += " tiled";
      all.back().kernel_set = [kernel_set = subject.kernel_set](DType precision) {
        KernelSet alone;
        alone.tiled_attention = kernel_set(precision).tiled_attention;
        alone.tiled_attention_backward = kernel_set(precision).tiled_attention_backward;
        return alone;
      };
    }
    for (const auto& [name, member] : members) {
      if (subject.kernel_set(DType::f16).*member == nullptr) continue;
      all.push_back(subject);
      all.back().name += name;
      all.back().kernel_set = [=, kernel_set = subject.kernel_set](DType precision) {
        KernelSet alone;
        alone.*member = kernel_set(precision).*member;
        return alone;
      };
    }
  }
  return all;
}

class FusedAttention : public testing::TestWithParam<AttentionCase> {
 protected:
  static Qkv random_qkv(const Context& context, int64_t queries, int64_t keys) {
    const auto heads = [&](int64_t tokens, int64_t count) {
      return strided(context, tokens, count * GetParam().size).unflatten(1, {count, GetParam().size});
    };
    return {heads(queries, GetParam().query_heads).mul_(2), heads(keys, GetParam().kv_heads),
            heads(keys, GetParam().kv_heads),
            GetParam().has_sinks ? on(context, 3 * at::randn({GetParam().query_heads})) : Tensor()};
  }

  // The spans follow one another, each with so many queries after so many earlier keys.
  static void expect_same_both_ways(std::initializer_list<std::pair<int64_t, int64_t>> lengths) {
    std::vector<AttentionSpan> spans;
    int64_t queries = 0;
    int64_t keys = 0;
    for (const auto& [count, earlier] : lengths)
      spans.push_back({std::exchange(queries, queries + count), count, std::exchange(keys, keys + earlier + count),
                       earlier + count});
    // Every other run of 50 tokens is an image.
    std::vector<int64_t> ahead;
    for (const AttentionSpan& span : spans) {
      for (int64_t i = 0; i < span.queries; ++i)
        ahead.push_back(i / 50 % 2 == 1 ? std::min(49 - i % 50, span.queries - 1 - i) : 0);
    }
    const auto compute = [&](Context& context) {
      const Qkv qkv = random_qkv(context, queries, keys);
      const Qkv gradients = random_qkv(context, queries, keys);
      AttentionMask mask{spans, GetParam().scores};
      if (mask.scores.sight == Sight::whole_images) mask.ahead = context.upload(ahead);
      const AttentionOutput attended = attention(context, qkv, mask);
      attention_backward(context, qkv, mask, attended, random_qkv(context, queries, 0).q.contiguous(), gradients);
      Results results{attended.out, gradients.v, gradients.q + qkv.q, gradients.k + qkv.k};
      if (GetParam().has_sinks) results.push_back(gradients.sinks);
      return results;
    };
    expect_matches_portable(compute, 1e-5, attention_subjects());
  }
};
INSTANTIATE_TEST_SUITE_P(Shapes, FusedAttention,
                         testing::Values(AttentionCase{9, 3, 64}, AttentionCase{2, 2, 10}, AttentionCase{2, 2, 128},
                                         AttentionCase{7, 1, 128, {.window = 100, .scale = 0.05}},
                                         AttentionCase{1, 1, 82, {.window = 3}}, AttentionCase{4, 2, 48, {.window = 1}},
                                         AttentionCase{2, 1, 256, {.window = 120, .softcap = 3}},
                                         AttentionCase{2, 1, 512}, AttentionCase{8, 2, 64, {}, true},
                                         AttentionCase{4, 1, 64, {.window = 30}, true},
                                         AttentionCase{2, 2, 72, {.sight = Sight::all}},
                                         AttentionCase{2, 1, 32, {.window = 20, .sight = Sight::whole_images}}));

TEST_P(FusedAttention, PackedRows) {
  expect_same_both_ways({{1, 0}, {97, 0}, {2, 0}, {270, 0}, {64, 0}});
}

TEST_P(FusedAttention, RowsAfterASharedPrefix) {
  expect_same_both_ways({{13, 0}, {1, 13}, {260, 13}});
}

TEST_P(FusedAttention, QueriesAfterCachedKeys) {
  for (const std::vector<AttentionSpan>& spans :
       {std::vector<AttentionSpan>{{0, 1, 0, 200}, {1, 70, 210, 170}}, {{0, 1, 0, 333}}}) {
    const int64_t queries = spans.back().query_begin + spans.back().queries;
    const auto compute = [&](Context& context) {
      return Results{attention(context, random_qkv(context, queries, 400), {spans, GetParam().scores}).out};
    };
    expect_matches_portable(compute, 1e-5, attention_subjects());
  }
}

// cuDNN is asked for its workspace with them.
TEST(AttentionKernels, CanDescribeADryRunsTensors) {
  Context dry = Context(c10::kCPU, KernelChoice::portable, DType::bf16).fork_dry();
  const Tensor fused = dry.activations({300, 4, 64});
  const Qkv qkv{fused.narrow(1, 0, 2), fused.narrow(1, 2, 1), fused.narrow(1, 3, 1)};
  const kernels::AttentionProblem problem = problem_of(qkv, {}, empty_attended(dry, qkv));
  EXPECT_EQ(problem.v.stride, 256);
  EXPECT_EQ(problem.log_sum_exps.stride, 2);
}

// Else the tests above would hold the portable implementation up to itself.
TEST(AttentionKernels, EachSuitsARealModelsRows) {
  const std::vector<AttentionSpan> spans{{0, 300, 0, 300}};
  for (const Subject& subject : attention_subjects()) {
    const Context context = subject.context(DType::f16);
    const Tensor heads = at::randn({300, 3, 64}).to(at::kHalf);
    EXPECT_NE(&attention_kernel(context.kernel_set(), {heads, heads, heads}, {spans}), &kPortableAttention)
        << subject.name;
  }
}

}  // namespace
}  // namespace braid::ops
