#include "schedule/passes.h"

#include <set>

#include <gtest/gtest.h>

#include "schedule/verifier.h"

namespace braid {
namespace {

using enum Resource::Kind;
using enum Instruction::Op;

// An embedding, two blocks, and a head tied to the embedding.
ModelSpec tied_model(bool embedding_trains) {
  return {.groups = {{"embedding", embedding_trains, false, 100},
                     {"block 0", false, false, 100},
                     {"block 1", true, false, 100}},
          .units = {{"embedding", {0}}, {"block 0", {1}}, {"block 1", {2}}, {"head", {0}}}};
}

Strategy zero(int stage, int ranks = 2, int replicas = 1) {
  return {{ranks, stage == 0 ? 1 : ranks / replicas}, stage};
}

std::vector<int> targets_of(const Program& program, Instruction::Op op) {
  std::vector<int> targets;
  for (const Instruction& instruction : program) {
    if (instruction.op == op) targets.push_back(instruction.target);
  }
  return targets;
}

Program::iterator first(Program& program, Instruction::Op op, int target) {
  return std::ranges::find_if(program, [&](const Instruction& one) { return one.op == op && one.target == target; });
}

// The most resources of a kind that are alive at once.
size_t most_alive(const Program& program, Resource::Kind kind) {
  std::set<Resource> alive;
  size_t most = 0;
  for (const Instruction& instruction : program) {
    for (const Resource& written : instruction.writes) {
      if (instruction.op == release) alive.erase(written);
      if (instruction.op != release && written.kind == kind) alive.insert(written);
    }
    most = std::max(most, alive.size());
  }
  return most;
}

// With `odd` on the last rank.
std::string fault_in(const Program& usual, const Program& odd, const Strategy& strategy,
                     const ModelSpec& model = tied_model(true)) {
  std::vector<const Program*> programs(strategy.mesh.ranks, &usual);
  programs.back() = &odd;
  return find_fault(programs, model, strategy.mesh).value_or("");
}

TEST(TrainProgram, HoldsOneMicroBatchAtATime) {
  EXPECT_EQ(most_alive(train_program(tied_model(true), {}, 3), stash), 4);
}

TEST(TrainProgram, StopsBackwardAtTheLowestTrainedUnit) {
  EXPECT_EQ(targets_of(train_program(tied_model(false), {}, 2), backward), (std::vector{3, 2, 3, 2}));
}

TEST(TrainProgram, MeasuresAndUpdatesATiedGroupOnce) {
  const Program program = train_program(tied_model(true), zero(3), 2);
  EXPECT_EQ(targets_of(program, measure), (std::vector{2, 0}));
  EXPECT_EQ(targets_of(program, update), (std::vector{0, 2}));
}

TEST(Zero, OneRankMovesNothing) {
  EXPECT_EQ(train_program(tied_model(true), zero(3, 1), 2).size(), train_program(tied_model(true), {}, 2).size());
}

TEST(Zero, StagesDifferInHowOftenGroupsMove) {
  const auto moved = [](int stage, Instruction::Op op) {
    return targets_of(train_program(tied_model(true), zero(stage), 2), op);
  };
  EXPECT_EQ(moved(0, all_reduce), (std::vector{2, 0}));
  EXPECT_TRUE(moved(0, gather).empty());
  EXPECT_EQ(moved(1, gather), (std::vector{0, 2}));
  EXPECT_EQ(moved(1, reduce), (std::vector{2, 0}));
  EXPECT_EQ(moved(2, gather), (std::vector{0, 2}));
  EXPECT_EQ(moved(2, reduce), (std::vector{0, 2, 0, 0, 2, 0}));
  EXPECT_EQ(moved(3, gather), (std::vector{0, 1, 2, 0, 2, 1, 0, 1, 2, 0, 2, 1, 0}));
}

TEST(Zero, Stage3HoldsTheUnitAtHandAndTheNext) {
  Program program = train_program(tied_model(true), zero(3), 3);
  EXPECT_EQ(most_alive(program, gathered), 2);
  EXPECT_EQ(most_alive(program, unreduced), 2);
  EXPECT_LT(first(program, gather, 2), first(program, forward, 1));
}

TEST(Verifier, PassesEveryLayout) {
  for (int choice = 0; choice < 64; ++choice) {
    const auto chosen = [&](int bit) { return (choice >> bit & 1) != 0; };
    Strategy strategy = zero(choice % 4, chosen(2) ? 64 : 4, chosen(3) ? 2 : 1);
    strategy.precision = chosen(4) ? DType::bf16 : DType::f32;
    const ModelSpec model = tied_model(chosen(5));
    for (const Program& program :
         {train_program(model, strategy, 1 + choice % 3), forward_program(model, strategy, 2)}) {
      EXPECT_EQ(fault_in(program, program, strategy, model), "") << choice;
    }
  }
}

TEST(Verifier, FindsPlantedFaults) {
  const Strategy strategy = zero(3, 4, 2);
  const Program sound = train_program(tied_model(true), strategy, 1);
  const auto expect_found = [&](const char* words, const auto& plant) {
    Program damaged = sound;
    plant(damaged);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, fault_in(sound, damaged, strategy));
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
  EXPECT_NE(fault_in(sound, train_program(tied_model(true), strategy, 2), strategy), "");
}

}  // namespace
}  // namespace braid
