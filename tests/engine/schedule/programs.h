#pragma once

#include <set>

#include "base/specs/strategy.h"
#include "engine/schedule/pipeline.h"
#include "engine/schedule/program.h"

namespace braid::engine {

inline UnitSpec block_unit(std::string name, int group) {
  return {.name = std::move(name), .groups = {group}, .mixers = {MixerSpec()}};
}

inline const UnitSpec kEmbeddingUnit{"embedding", UnitKind::embedding, {0}};
inline const UnitSpec kTiedHeadUnit{"head", UnitKind::head, {0}};

// An embedding, two blocks, and a head tied to the embedding.
inline ModelSpec tied_model(bool embedding_trains) {
  return {.groups = {{"embedding", embedding_trains, false, 100},
                     {"block 0", false, false, 100},
                     {"block 1", true, false, 100}},
          .units = {kEmbeddingUnit, block_unit("block 0", 1), block_unit("block 1", 2), kTiedHeadUnit}};
}

// Tied too, and all trained.
inline ModelSpec deep_model(int blocks) {
  ModelSpec model{.groups = {{"embedding", true, false, 100}}, .units = {kEmbeddingUnit}};
  for (int block = 0; block < blocks; ++block) {
    model.groups.push_back({"block " + std::to_string(block), true, false, 100});
    model.units.push_back(block_unit(model.groups.back().name, block + 1));
  }
  model.units.push_back(kTiedHeadUnit);
  return model;
}

inline Strategy zero(int stage, int ranks = 2, int replicas = 1) {
  return {{ranks, stage == 0 ? 1 : ranks / replicas}, stage};
}

inline Strategy pipelined(const Mesh& mesh, const ModelSpec& model, int interleave) {
  return {.mesh = mesh,
          .cuts = cut_by_cost(std::vector<int64_t>(model.units.size(), 1), mesh.stages, mesh.stages * interleave)};
}

inline std::vector<int> targets_of(const Program& program, Instruction::Op op) {
  std::vector<int> targets;
  for (const Instruction& instruction : program) {
    if (instruction.op == op) targets.push_back(instruction.target);
  }
  return targets;
}

inline Program::iterator first(Program& program, Instruction::Op op, int target) {
  return std::ranges::find_if(program, [&](const Instruction& one) { return one.op == op && one.target == target; });
}

// The most resources of a kind that are alive at once.
inline size_t most_alive(const Program& program, Resource::Kind kind) {
  std::set<Resource> alive;
  size_t most = 0;
  for (const Instruction& instruction : program) {
    for (const Resource& written : instruction.writes) {
      if (instruction.op == Instruction::release) alive.erase(written);
      if (instruction.op != Instruction::release && written.kind == kind) alive.insert(written);
    }
    most = std::max(most, alive.size());
  }
  return most;
}

}  // namespace braid::engine
