#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "comm/in_process.h"
#include "comm/messages.h"
#include "core/json.h"

namespace braid {
namespace {

// With fewer elements than ranks, parts of unequal size, and staging that is used many times over.
TEST(Comm, AllReduceSumsEveryElement) {
  for (const int ranks : {1, 2, 3, 8}) {
    run_ranks_in_process(ranks, [&](World& world) {
      for (const int64_t count : {0, 2, 101}) {
        const Tensor values = at::arange(count, at::kFloat) * (world.rank() + 1);
        world.everyone().all_reduce(values, at::empty({5}));
        EXPECT_TRUE(values.equal(at::arange(count, at::kFloat) * (ranks * (ranks + 1) / 2)));
      }
    });
  }
}

TEST(World, ShardsAreNeighboursAndReplicasAreNot) {
  run_ranks_in_process(6, [](World& world) {
    world.form({.ranks = 6, .shard_size = 3});
    const Json shard = all_gather(world.comm(Axis::shard), world.rank());
    const Json replica = all_gather(world.comm(Axis::replica), world.rank());
    if (world.rank() != 4) return;
    EXPECT_EQ(shard, Json({3, 4, 5}));
    EXPECT_EQ(replica, Json({1, 4}));
  });
}

TEST(Messages, OneRanksNanReachesAll) {
  run_ranks_in_process(3, [](World& world) {
    const std::vector<double> sums = sum_over_ranks(world.everyone(), {world.rank() == 2 ? NAN : 1, 0.1});
    EXPECT_TRUE(std::isnan(sums[0]));
    EXPECT_EQ(sums[1], 0.1 + 0.1 + 0.1);
  });
}

TEST(InProcess, TheFirstErrorStopsAllAndIsTheOneThrown) {
  const auto one_fails = [](World& world) {
    if (world.rank() == 1) throw std::range_error("the cause");
    barrier(world.everyone());
  };
  EXPECT_THROW(run_ranks_in_process(3, one_fails), std::range_error);
}

}  // namespace
}  // namespace braid
