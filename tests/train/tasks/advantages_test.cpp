#include "train/tasks/advantages.h"

#include <cmath>

#include <gtest/gtest.h>

#include "base/random.h"

namespace braid::train {
namespace {

using GroupRewards = std::vector<std::optional<double>>;

TEST(Advantages, AreExactlyZeroInAGroupOfEqualRewards) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const RandomKey random(seed);
    const size_t size = 2 + random.bits(0) % 30;
    GroupRewards rewards(size, (random.uniform(1) - 0.5) * std::pow(10, static_cast<double>(random.bits(2) % 30)));
    if (seed % 2 == 0) rewards[random.bits(3) % size].reset();
    for (const RewardScale scale : {RewardScale::group, RewardScale::batch, RewardScale::none})
      EXPECT_EQ(advantages_of(rewards, size, scale), std::vector<double>(size));
  }
}

TEST(Advantages, KeepTheirDigitsBesideALargeMean) {
  const std::vector<double> advantages =
      advantages_of(GroupRewards{1e12 + 1, 1e12 + 2, 1e12 + 3}, 3, RewardScale::group);
  EXPECT_EQ(advantages, (std::vector{-1 / 1.0001, 0.0, 1 / 1.0001}));
}

TEST(Advantages, LeaveOutWhatHasNoReward) {
  const GroupRewards rewards{1, std::nullopt, 3, std::nullopt, std::nullopt, std::nullopt, std::nullopt,
                             5, std::nullopt};
  EXPECT_EQ(advantages_of(rewards, 3, RewardScale::none), (std::vector<double>{-1, 0, 1, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(advantages_of(rewards, 3, RewardScale::batch)[2], 1 / 2.0001);
}

}  // namespace
}  // namespace braid::train
