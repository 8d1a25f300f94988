#include "engine/schedule/passes.h"

#include <gtest/gtest.h>

#include "engine/schedule/pipeline.h"
#include "engine/schedule/simulator.h"
#include "tests/engine/schedule/programs.h"

namespace braid::engine {
namespace {

using enum Resource::Kind;
using enum Instruction::Op;

TEST(TrainProgram, HoldsOneMicroBatchAtATime) {
  EXPECT_EQ(most_alive(train_program(tied_model(true), {}, 0, 3), saved), 4);
}

TEST(TrainProgram, StopsBackwardAtTheLowestTrainedUnit) {
  EXPECT_EQ(targets_of(train_program(tied_model(false), {}, 0, 2), backward), (std::vector{3, 2, 3, 2}));
}

TEST(TrainProgram, CountsAndUpdatesATiedGroupOnce) {
  const Program program = train_program(tied_model(true), zero(3), 0, 2);
  EXPECT_EQ(targets_of(program, sum_squares), (std::vector{2, 0}));
  EXPECT_EQ(targets_of(program, update), (std::vector{0, 2}));
}

TEST(Zero, OneRankMovesNothing) {
  EXPECT_EQ(train_program(tied_model(true), zero(3, 1), 0, 2).size(), train_program(tied_model(true), {}, 0, 2).size());
}

TEST(Zero, StagesDifferInHowOftenGroupsMove) {
  const auto moved = [](int stage, Instruction::Op op) {
    return targets_of(train_program(tied_model(true), zero(stage), 0, 2), op);
  };
  EXPECT_EQ(moved(0, all_reduce), (std::vector{2, 0}));
  EXPECT_TRUE(moved(0, gather).empty());
  EXPECT_EQ(moved(1, gather), (std::vector{0, 2}));
  EXPECT_EQ(moved(1, reduce), (std::vector{2, 0}));
  EXPECT_EQ(moved(2, gather), (std::vector{0, 2}));
  EXPECT_EQ(moved(2, reduce), (std::vector{0, 2, 0, 0, 2, 0}));
  EXPECT_EQ(moved(3, gather), (std::vector{0, 1, 2, 0, 2, 1, 0, 1, 2, 0, 2, 1}));
}

TEST(Zero, Stage3HoldsTheUnitAtHandAndTheNext) {
  Program program = train_program(tied_model(true), zero(3), 0, 3);
  EXPECT_EQ(most_alive(program, gathered), 2);
  EXPECT_EQ(most_alive(program, unreduced), 2);
  EXPECT_LT(first(program, gather, 2), first(program, forward, 1));
}

TEST(Zero, ANodeCopyCrossesBetweenNodesOnceAStepAndFrozenWeightsNever) {
  const auto crossing = [](bool keeps_copy) {
    const Strategy strategy{.mesh = {4, 4, 2}, .zero = 3, .node_copy = keeps_copy};
    Program program = train_program(tied_model(true), strategy, 0, 2);
    std::erase_if(program, [](const Instruction& one) { return one.among != Axis::node; });
    return targets_of(program, gather);
  };
  EXPECT_EQ(crossing(true), (std::vector{0, 2}));
  EXPECT_EQ(crossing(false).size(), 12);
}

TEST(TrainProgram, RecomputesTheFirstBlocksOfEachStage) {
  const ModelSpec model = deep_model(6);
  Strategy strategy = pipelined({.ranks = 2, .stages = 2}, model, 1);
  strategy.recompute = true;
  strategy.recompute_blocks = 2;
  for (int stage = 0; stage < 2; ++stage) {
    Program program = train_program(model, strategy, stage, 1);
    std::erase_if(program, [](const Instruction& one) { return !one.recompute; });
    EXPECT_EQ(targets_of(program, forward), (std::vector{1 + 3 * stage, 2 + 3 * stage}));
  }
}

TEST(Offload, SavedTensorsLeaveWhileTheNextUnitRunsAndReturnOneAhead) {
  Program program = train_program(deep_model(20), {.activations = Tier::disk}, 0, 3);
  // The embedding's and the head's are small.
  EXPECT_EQ(most_alive(program, saved), 3);
  EXPECT_EQ(most_alive(program, restored), 2);
  EXPECT_EQ(most_alive(program, activation_offload), 19);
  EXPECT_EQ(first(program, evict, 20), program.end());
  EXPECT_LT(first(program, fetch, 5), first(program, backward, 6));
  EXPECT_GT(first(program, fetch, 5), first(program, backward, 7));
}

TEST(Offload, OnlyTheUnitAtHandAndItsNeighbourAreOnTheDevice) {
  Program program = train_program(deep_model(20), {.optimizer = Tier::disk, .params = Tier::disk}, 0, 3);
  EXPECT_EQ(most_alive(program, gathered), 2);
  EXPECT_EQ(most_alive(program, unreduced), 2);
  EXPECT_LT(first(program, fetch, 5), first(program, forward, 4));
  EXPECT_TRUE(targets_of(program, update).empty());
  EXPECT_EQ(targets_of(program, update_offloaded).size(), 1);
}

TEST(Accumulation, PersistentGradientsAreReducedOnceHoweverManyBackwardsThereAre) {
  const ModelSpec model = tied_model(true);
  for (const int stage : {0, 1}) {
    const Instruction::Op reduction = stage == 0 ? all_reduce : reduce;
    EXPECT_TRUE(targets_of(backward_program(model, zero(stage), 0, 2, {.is_last = false}), reduction).empty());
    EXPECT_EQ(targets_of(update_program(model, zero(stage), 0, false), reduction).size(), 2);
    EXPECT_TRUE(targets_of(update_program(model, zero(stage), 0, true), reduction).empty());
  }
}

TEST(Accumulation, FinishingOffloadedGradientsHoldsTwoGroupsAtATime) {
  Strategy strategy = zero(0);
  strategy.optimizer = Tier::disk;
  const Program program = update_program(deep_model(20), strategy, 0, false);
  EXPECT_EQ(targets_of(program, all_reduce).size(), 21);
  EXPECT_EQ(most_alive(program, unreduced), 2);
}

TEST(Pipeline, AStageHoldsOneMicroBatchForItselfAndEachLaterStage) {
  const ModelSpec model = deep_model(6);
  const Strategy strategy = pipelined({.ranks = 4, .stages = 4}, model, 1);
  for (int stage = 0; stage < 4; ++stage) {
    const Program program = train_program(model, strategy, stage, 20);
    EXPECT_EQ(most_alive(program, saved), 2 * (4 - stage));
    EXPECT_LE(most_alive(program, activation) + most_alive(program, activation_gradient), 8);
    EXPECT_EQ(targets_of(program, all_reduce), stage % 3 == 0 ? std::vector{0} : std::vector<int>());
  }
}

// The planned peak comes from four micro-batches a stage.
TEST(Pipeline, MoreMicroBatchesHoldNoMore) {
  for (int choice = 0; choice < 36; ++choice) {
    ModelSpec model = deep_model(11);
    const int stages = 2 + choice % 3;
    const Strategy strategy = pipelined({.ranks = stages, .stages = stages}, model, 1 + choice / 3 % 3);
    // The first stage may have no backward, and must still not run ahead.
    for (int group = 0; group < (choice / 9 % 2 == 0 ? 0 : 7); ++group) model.groups[group].trainable = false;
    const auto build = choice < 18 ? train_program : forward_program;
    for (int stage = 0; stage + (choice < 18 ? 0 : 1) < stages; ++stage) {
      for (const Resource::Kind kind : {saved, activation, activation_gradient}) {
        EXPECT_LE(most_alive(build(model, strategy, stage, 41), kind),
                  most_alive(build(model, strategy, stage, 4 * stages), kind))
            << choice << " " << stage << " " << kind;
      }
    }
  }
}

TEST(Pipeline, MoreMicroBatchesOffloadNoMore) {
  const ModelSpec model = deep_model(30);
  for (int choice = 0; choice < 18; ++choice) {
    const int stages = 2 + choice % 3;
    Strategy strategy = pipelined({.ranks = stages, .stages = stages}, model, 1 + choice / 3 % 3);
    strategy.recompute = true;
    strategy.recompute_blocks = choice < 9 ? 2 : 6;
    strategy.activations = Tier::disk;
    const auto offloaded_activations = [&](int stage, int micro_batches) {
      Footprints sizes{.kept = {{.offloaded_activation_bytes = 10}}, .recomputed = {{.offloaded_activation_bytes = 1}}};
      return simulate(train_program(model, strategy, stage, micro_batches), model, strategy, sizes, sizes, {})
          .offloaded_activation_bytes;
    };
    for (int stage = 0; stage < stages; ++stage)
      EXPECT_LE(offloaded_activations(stage, 41), offloaded_activations(stage, 4 * stages)) << choice;
  }
}

TEST(Pipeline, InterleavingDividesTheIdleTime) {
  for (const int stages : {2, 4, 8}) {
    for (const int interleave : {1, 2, 3}) {
      const int micro_batches = 2 * stages;
      const int end = timetable(stages, stages * interleave, micro_batches, true)[0].back().ends_at;
      EXPECT_EQ(end - 3 * interleave * micro_batches, 3 * (stages - 1));
    }
  }
}

TEST(Pipeline, StagesAreSplitByCost) {
  // Qwen3-0.6B, whose head costs as much as ten blocks.
  std::vector<int64_t> costs(30, 1);
  costs.front() = 0;
  costs.back() = 10;
  EXPECT_EQ(cut_by_cost(costs, 2, 2), (std::vector{20}));
  for (const int chunks : {4, 8}) {
    const Strategy strategy{.mesh = {.ranks = 4, .stages = 4}, .cuts = cut_by_cost(costs, 4, chunks)};
    std::vector<int64_t> loads(4);
    for (int unit = 0; unit < 30; ++unit) loads[strategy.stage_of(unit)] += costs[unit];
    EXPECT_EQ(std::ranges::max(loads), chunks == 4 ? 10 : 11);
  }
  EXPECT_EQ(cut_by_cost(std::vector<int64_t>{0, 1, 100}, 3, 3), (std::vector{1, 2}));
}

}  // namespace
}  // namespace braid::engine
