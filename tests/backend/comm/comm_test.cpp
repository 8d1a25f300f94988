#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "backend/comm/in_process.h"
#include "backend/comm/messages.h"
#include "backend/comm/quantized.h"
#include "base/json.h"

namespace braid::comm {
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

TEST(World, CountsBytesByWhereTheyGo) {
  const auto body = [](World& world) {
    EXPECT_EQ(world.ranks_per_node(), 2);
    const BytesSent before = world.bytes_sent();
    world.everyone().all_gather(at::zeros({600}));
    EXPECT_EQ(world.bytes_sent().inside_nodes - before.inside_nodes, 400);
    EXPECT_EQ(world.bytes_sent().across_nodes - before.across_nodes, 1600);
  };
  run_ranks_in_process(6, body, 3);
  run_ranks_in_process(5, [](World& world) { EXPECT_EQ(world.ranks_per_node(), 1); }, 2);
}

constexpr int64_t kPart = 640;  // several times the staging

Tensor waves(int rank) {
  return (at::arange(3 * kPart, at::kFloat) * (0.37 + rank)).sin();
}

TEST(Quantized, AllGatherGivesEveryRankTheSameRoundedValues) {
  run_ranks_in_process(3, [](World& world) {
    const ops::BlockCodec codec(ops::Context(at::kCPU, ops::KernelChoice::fastest), 8);
    const Tensor whole = at::empty({3 * kPart});
    quantized_all_gather(world.everyone(), codec, world.everyone().own_shard(waves(0)), whole, at::empty({110}));
    const auto error = (whole - waves(0)).abs().max().item<double>();
    EXPECT_GT(error, 0.4 / 127);
    EXPECT_LE(error, 0.501 / 127);
    const Json sums = all_gather(world.everyone(), whole.sum().item<double>());
    EXPECT_EQ(sums[0], sums[world.rank()]);
  });
}

TEST(Quantized, ErrorFeedbackKeepsTheErrorOfManySumsToThatOfOne) {
  run_ranks_in_process(3, [](World& world) {
    Comm& comm = world.everyone();
    const ops::BlockCodec codec(ops::Context(at::kCPU, ops::KernelChoice::fastest), 4);
    const Tensor residuals = at::zeros({2, ops::BlockCodec::residual_bytes(kPart)}, at::kByte);
    const Tensor error = at::zeros({kPart});
    for (int step = 0; step < 50; ++step) {
      const Tensor whole = waves(comm.rank());
      quantized_reduce_scatter(comm, codec, whole, residuals, at::empty({60}));
      error.add_(comm.own_shard(whole - waves(0) - waves(1) - waves(2)));
      EXPECT_GT(error.abs().max().item<double>(), 0.5 / 7);
      EXPECT_LT(error.abs().max().item<double>(), 1.3 / 7);
    }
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
}  // namespace braid::comm
