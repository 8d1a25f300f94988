#include "inference/generate/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include "backend/device/context.h"

namespace braid::inference {
namespace {

std::optional<SampledToken> sample_one(std::span<const float> logits, const SamplingRequest& request) {
  ops::Context context(c10::kCPU, ops::KernelChoice::fastest);
  return sample(context, at::tensor(at::ArrayRef(logits.data(), logits.size())).unsqueeze(0), {&request, 1})[0];
}

using Counts = std::array<int, 4>;

// The shares are 1 : 2 : 0 : 5 at temperature 2. Counts are rounded to units, and only 0 to none.
Counts counts_of(Sampling sampling, int units) {
  constexpr int kDrawsInAUnit = 1000;
  sampling.temperature = 2;
  Counts counts{};
  std::vector<SamplingRequest> requests;
  while (std::ssize(requests) < int64_t{units} * kDrawsInAUnit)
    requests.push_back({sampling, {}, 0, RandomKey(requests.size())});
  const Tensor logits = at::tensor({900.F, 900 + 2 * std::log(2.F), -900.F, 900 + 2 * std::log(5.F)});
  ops::Context context(c10::kCPU, ops::KernelChoice::fastest);
  for (const auto& drawn : sample(context, logits.expand({std::ssize(requests), 4}), requests))
    ++counts[drawn.value_or(SampledToken{{2}}).token.id];
  for (int& count : counts) count = count == 0 ? 0 : std::max(1, (count + kDrawsInAUnit / 2) / kDrawsInAUnit);
  return counts;
}

TEST(Sample, FollowsTheSoftmaxAtItsTemperature) {
  EXPECT_EQ(counts_of({}, 80), (Counts{10, 20, 0, 50}));
}

TEST(Sample, EachFilterDropsTheUnlikely) {
  for (const Sampling& two_left : {Sampling{.top_k = 2}, Sampling{.top_p = 0.7}, Sampling{.min_p = 0.3}})
    EXPECT_EQ(counts_of(two_left, 70), (Counts{0, 20, 0, 50}));
  for (const Sampling& one_left : {Sampling{.top_k = 1}, Sampling{.top_p = 0}, Sampling{.min_p = 1}})
    EXPECT_EQ(counts_of(one_left, 70), (Counts{0, 0, 0, 70}));
}

TEST(Sample, TopPCountsWhatTopKHasLeft) {
  EXPECT_EQ(counts_of({.top_k = 2, .top_p = 0.7}, 70), (Counts{0, 0, 0, 70}));
}

TEST(Sample, RoundingInTheLogitsSeldomChangesADraw) {
  int changed = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomKey random(seed);
    std::vector<float> exact(20000);
    std::vector<float> rounded(exact.size());
    for (size_t id = 0; id < exact.size(); ++id) {
      exact[id] = static_cast<float>(random.uniform(id));
      rounded[id] = exact[id] + (id < exact.size() / 2 ? 1e-4F : 0);
    }
    const auto id_from = [&](std::span<float> logits) {
      return sample_one(logits, {{.temperature = 1}, {}, 0, random.with("draw")}).value_or(SampledToken{}).token.id;
    };
    changed += id_from(exact) != id_from(rounded) ? 1 : 0;
  }
  EXPECT_LE(changed, 1);
}

TEST(Sample, PresenceAndFrequencyCountTheAnswerAlone) {
  const std::array tokens{0, 1, 2, 2};
  const std::array penalised{1.F, 0.25F, 0.F};
  const Sampling sampling{.presence_penalty = 0.5, .frequency_penalty = 0.25, .temperature = 1};
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const auto drawn =
        sample_one(std::array{1.F, 1.F, 1.F}, {sampling, tokens, 1, RandomKey(seed)}).value_or(SampledToken{});
    EXPECT_NEAR(drawn.sampled_log_prob, penalised[drawn.token.id] - std::log(std::exp(1) + std::exp(0.25) + 1), 1e-6);
  }
}

TEST(Sample, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    std::array logits{1.F, bad, 2.F};
    EXPECT_FALSE(sample_one(logits, {Sampling()}));
  }
}

}  // namespace
}  // namespace braid::inference
