#include "engine/schedule/verifier.h"

#include <ranges>

#include <gtest/gtest.h>

#include "base/random.h"
#include "engine/schedule/passes.h"
#include "tests/engine/schedule/programs.h"

namespace braid::engine {
namespace {

using enum Instruction::Op;

// Each stage's program, and one that a single rank runs in its place.
struct Planned {
  Planned(ModelSpec spec, Strategy layout, int micro_batches, decltype(&train_program) build = train_program)
      : model(std::move(spec)), strategy(std::move(layout)) {
    for (int stage = 0; stage < strategy.mesh.stages; ++stage)
      of_stages.push_back(build(model, strategy, stage, micro_batches));
  }

  std::string fault(int odd_rank = 0, const std::function<void(Program&)>& plant = nullptr) const {
    std::vector<const Program*> programs(strategy.mesh.ranks);
    for (int rank = 0; rank < strategy.mesh.ranks; ++rank)
      programs[rank] = &of_stages[strategy.mesh.index(Axis::stage, rank)];
    Program damaged = *programs[odd_rank];
    if (plant) plant(damaged);
    programs[odd_rank] = &damaged;
    return find_fault(programs, model, strategy.mesh, streams).value_or("");
  }

  ModelSpec model;
  Strategy strategy;
  std::vector<Program> of_stages;
  Streams streams = Streams::overlapping;
};

TEST(Verifier, PassesDrawnLayouts) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    uint64_t draws = 0;
    const auto below = [&](int count) { return static_cast<int>(RandomKey(seed).bits(draws++) % count); };
    const int stages = 1 + below(5);
    const int interleave = stages == 1 ? 1 : 1 + below(3);
    const int zero = below(4);
    const int sequence = 1 + below(2);
    const int stage_ranks = sequence << below(3);
    const int shards = zero == 0 ? 1 : std::max(1, stage_ranks >> below(2));
    ModelSpec model = deep_model(stages * interleave + below(4));
    for (int group = below(3) * below(std::ssize(model.groups)) / 2; group-- > 0;)
      model.groups[group].trainable = false;
    Strategy strategy =
        pipelined({stages * stage_ranks, shards, shards >= 4 ? 1 + below(2) : 1, stages, sequence}, model, interleave);
    strategy.zero = zero;
    strategy.node_copy = below(2) == 0;
    strategy.precision = below(2) == 0 ? DType::bf16 : DType::f32;
    for (Tier* tier : {&strategy.activations, &strategy.optimizer, &strategy.params})
      *tier = below(3) == 0 ? Tier::disk : Tier::device;
    for (const auto build : {train_program, forward_program}) {
      Planned planned(model, strategy, 1 + below(3 * stages), build);
      for (const Streams streams : {Streams::overlapping, Streams::one_at_a_time}) {
        planned.streams = streams;
        EXPECT_EQ(planned.fault(), "") << seed;
      }
    }
  }
}

TEST(Verifier, FindsADeadlockThatOnlyOverlapHides) {
  const ModelSpec model = deep_model(2);
  Planned planned(model, pipelined({.ranks = 2, .stages = 2}, model, 1), 1);
  const auto sum_tied_matrix_early = [](Program& program) {
    const auto sum = first(program, all_reduce, 0);
    std::rotate(first(program, backward, 2), sum, sum + 1);
  };
  EXPECT_EQ(planned.fault(1, sum_tied_matrix_early), "");
  planned.streams = Streams::one_at_a_time;
  EXPECT_TRUE(planned.fault(1, sum_tied_matrix_early).starts_with("deadlock"));
}

Planned on_1024_ranks(int stages, int interleave, int micro_batches) {
  const ModelSpec model = deep_model(32);
  Strategy strategy = pipelined({1024, 512 / stages, 2, stages, 4}, model, interleave);
  strategy.zero = 3;
  strategy.node_copy = interleave > 1;
  return {model, strategy, micro_batches};
}

TEST(Verifier, PassesLayoutsOf1024Ranks) {
  EXPECT_EQ(on_1024_ranks(1, 1, 2).fault(), "");
  EXPECT_EQ(on_1024_ranks(8, 2, 13).fault(), "");
  EXPECT_EQ(on_1024_ranks(32, 1, 33).fault(), "");
}

// With an exchange's send first and its receive second, two neighbours each wait for the other to receive.
void send_before_receiving(Program& program) {
  for (size_t at = 0; at < program.size(); ++at) {
    if (program[at].op != exchange || program[at].reads.empty() || program[at].writes.empty()) continue;
    Instruction receive = program[at];
    receive.reads.clear();
    program[at].writes.clear();
    program.insert(program.begin() + at + 1, receive);
  }
}

TEST(Verifier, FindsPlantedDeadlocksAmong1024Ranks) {
  Planned planned = on_1024_ranks(8, 1, 16);
  // The gradient comes only after the rows have gone, so it cannot be waited for first.
  const auto receive_gradient_first = [](Program& one) {
    const auto receive = std::ranges::find_if(one, [](const Instruction& each) {
      return each.op == exchange && each.reads.empty() && each.writes[0].kind == Resource::activation_gradient;
    });
    std::rotate(one.begin(), receive, receive + 1);
  };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "deadlock", planned.fault(700, receive_gradient_first));
  // One rank leaves out the all-to-all inside a unit.
  const auto run_alone = [](Program& one) {
    std::ranges::find(one | std::views::reverse, Axis::sequence, &Instruction::among)->among.reset();
  };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "deadlock", planned.fault(700, run_alone));
  std::ranges::for_each(planned.of_stages, send_before_receiving);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "never gets past exchange (send", planned.fault());
}

TEST(Verifier, HoldsExpertRanksToTheSameMicroBatches) {
  ModelSpec model = deep_model(2);
  model.units[1].routes = true;
  for (const int experts : {1, 2}) {
    const Planned sound(model, {.mesh = {.ranks = 2, .experts = experts}}, 2);
    EXPECT_EQ(sound.fault(), "");
    const auto route_alone = [](Program& one) {
      for (Instruction& instruction : one) {
        if (instruction.among == Axis::experts && instruction.micro_batch == 1) instruction.among.reset();
      }
    };
    EXPECT_EQ(sound.fault(1, route_alone).empty(), experts == 1);
  }
}

TEST(Verifier, FindsPlantedFaults) {
  const Planned sound(tied_model(true), zero(3, 4, 2), 1);
  const auto expect_found = [&](const char* words, const auto& plant) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, sound.fault(3, plant));
  };
  expect_found("reads what nothing has written", [](Program& one) { one.erase(first(one, gather, 1)); });
  expect_found("reads what has been released", [](Program& one) { one.push_back(*first(one, forward, 1)); });
  expect_found("never reduced", [](Program& one) { first(one, reduce, 2)->reads.clear(); });
  expect_found("unreleased", [](Program& one) { one.erase(first(one, release, 0)); });
  expect_found("after its gradients were measured", [](Program& one) { one.push_back(*first(one, all_reduce, 2)); });
  expect_found("never updates", [](Program& one) { one.erase(first(one, update, 2)); });
  expect_found("while rank 3 is in gather block 0",
               [](Program& one) { std::iter_swap(first(one, gather, 0), first(one, gather, 1)); });
  expect_found("deadlock", [](Program& one) { one.erase(first(one, all_reduce, 0)); });
  EXPECT_NE(sound.fault(3, [&](Program& one) { one = train_program(sound.model, sound.strategy, 0, 2); }), "");
}

}  // namespace
}  // namespace braid::engine
