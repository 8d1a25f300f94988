#include "generate/sampler.h"

#include <array>
#include <cmath>

#include <gtest/gtest.h>

namespace braid {
namespace {

using Counts = std::array<int, 4>;

// The shares are 1 : 2 : 0 : 5 at temperature 2, and each uniform is tried once.
Counts counts_of(Sampling sampling, int draws) {
  sampling.temperature = 2;
  Counts counts{};
  for (int i = 0; i < draws; ++i) {
    std::array logits{900.F, 900 + 2 * std::log(2.F), -900.F, 900 + 2 * std::log(5.F)};
    ++counts[sample(logits, sampling, {}, (i + 0.5) / draws).value_or(Choice{{2}}).token.id];
  }
  return counts;
}

TEST(Sample, FollowsTheSoftmaxAtItsTemperature) {
  EXPECT_EQ(counts_of({}, 800), (Counts{100, 200, 0, 500}));
}

TEST(Sample, EachFilterDropsTheUnlikely) {
  for (const Sampling& two_left : {Sampling{.top_k = 2}, Sampling{.top_p = 0.7}, Sampling{.min_p = 0.3}})
    EXPECT_EQ(counts_of(two_left, 700), (Counts{0, 200, 0, 500}));
  for (const Sampling& one_left : {Sampling{.top_k = 1}, Sampling{.top_p = 0}, Sampling{.min_p = 1}})
    EXPECT_EQ(counts_of(one_left, 700), (Counts{0, 0, 0, 700}));
}

TEST(Sample, TopPCountsWhatTopKHasLeft) {
  EXPECT_EQ(counts_of({.top_k = 2, .top_p = 0.7}, 700), (Counts{0, 0, 0, 700}));
}

TEST(Sample, PresenceAndFrequencyCountTheAnswerAlone) {
  std::array logits{1.F, 1.F, 1.F};
  const std::array tokens{0, 1, 2, 2};
  sample(logits, {.presence_penalty = 0.5, .frequency_penalty = 0.25}, {tokens, 1}, 0);
  EXPECT_EQ(logits, (std::array{1.F, 0.25F, 0.F}));
}

TEST(Sample, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    std::array logits{1.F, bad, 2.F};
    EXPECT_FALSE(sample(logits, {}, {}, 0));
  }
}

}  // namespace
}  // namespace braid
