#include "schedule/passes.h"

#include <set>

#include <gtest/gtest.h>

namespace braid {
namespace {

using enum Resource::Kind;

// An embedding, two blocks, and a head tied to the embedding.
ModelSpec tied_model(bool embedding_trains) {
  return {.groups = {{"embedding", embedding_trains}, {"block 0", false}, {"block 1", true}},
          .units = {{"embedding", {0}}, {"block 0", {1}}, {"block 1", {2}}, {"head", {0}}}};
}

// What is alive at the end. Nothing may be read before it is written, or after it is released.
std::set<Resource> walk(const Program& program) {
  std::set<Resource> alive;
  for (const Instruction& instruction : program) {
    for (const Resource& read : instruction.reads) EXPECT_TRUE(read.kind == weights || alive.contains(read));
    for (const Resource& written : instruction.writes) {
      if (instruction.op == Instruction::release) {
        EXPECT_EQ(alive.erase(written), 1);
      } else {
        alive.insert(written);
      }
    }
  }
  std::erase_if(alive, [](const Resource& resource) { return !resource.transient(); });
  return alive;
}

std::vector<int> targets_of(const Program& program, Instruction::Op op) {
  std::vector<int> targets;
  for (const Instruction& instruction : program) {
    if (instruction.op == op) targets.push_back(instruction.target);
  }
  return targets;
}

TEST(TrainProgram, LeavesNothingAlive) {
  for (const bool embedding_trains : {false, true})
    EXPECT_TRUE(walk(train_program(tied_model(embedding_trains), 3)).empty());
}

TEST(TrainProgram, HoldsOneMicroBatchAtATime) {
  const Program program = train_program(tied_model(true), 2);
  const auto second_load = std::ranges::find(program, 1, &Instruction::micro_batch);
  EXPECT_TRUE(walk({program.begin(), second_load}).empty());
}

TEST(TrainProgram, StopsBackwardAtTheLowestTrainedUnit) {
  EXPECT_EQ(targets_of(train_program(tied_model(false), 2), Instruction::backward), (std::vector{3, 2, 3, 2}));
}

TEST(TrainProgram, MeasuresAndUpdatesATiedGroupOnce) {
  const Program program = train_program(tied_model(true), 2);
  EXPECT_EQ(targets_of(program, Instruction::measure), (std::vector{0, 2}));
  EXPECT_EQ(targets_of(program, Instruction::update), (std::vector{0, 2}));
}

TEST(ForwardProgram, KeepsOnlyItsResult) {
  EXPECT_EQ(walk(forward_program(tied_model(true))), (std::set<Resource>{{activation, 4}}));
}

}  // namespace
}  // namespace braid
