#include "generate/sampler.h"

#include <array>
#include <cmath>

#include <gtest/gtest.h>

namespace braid {
namespace {

TEST(Sample, FollowsTheSoftmaxAtItsTemperature) {
  // At temperature 2, the shares are 1 : 2 : 0 : 5.
  const std::array logits{900.F, 900 + 2 * std::log(2.F), -900.F, 900 + 2 * std::log(5.F)};
  std::array<int, 4> counts{};
  for (int i = 0; i < 800; ++i) ++counts[sample(logits, 2, (i + 0.5) / 800)];
  EXPECT_EQ(counts, (std::array{100, 200, 0, 500}));
  EXPECT_EQ(sample(logits, 0, 0), 3);
}

}  // namespace
}  // namespace braid
