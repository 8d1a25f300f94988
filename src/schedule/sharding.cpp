#include "schedule/sharding.h"

#include <map>

namespace braid {

using enum Resource::Kind;

void add_gathers(Program& program, const ModelSpec& model, const Strategy& strategy) {
  struct Held {
    Resource whole;
    int last_use;  // counted in the instructions that run a unit
  };
  std::map<int, Held> held;
  Program out;
  int use = 0;
  for (Instruction& instruction : program) {
    use += instruction.runs_unit() ? 1 : 0;
    for (Resource& read : instruction.reads) {
      if (read.kind != weights) continue;
      const int group = read.index;
      const Placement placement = place(model.groups[group], strategy);
      if (placement.weights == Lifetime::run && placement.shards == 1) continue;

      // Two uses in a row, as the head's forward and backward are, share one gather.
      const auto found = held.find(group);
      if (found == held.end() || (placement.weights == Lifetime::use && found->second.last_use + 1 < use)) {
        held[group].whole = placement.weights == Lifetime::run ? read : Resource{gathered, group, use};
        out.push_back({Instruction::gather, group, instruction.micro_batch, {read}, {held[group].whole}});
        if (placement.shards > 1) out.back().among = Axis::shard;
      }
      held[group].last_use = use;
      read = held[group].whole;
    }
    out.push_back(std::move(instruction));
  }
  program = std::move(out);
}

void add_reductions(Program& program, const ModelSpec& model, const Strategy& strategy) {
  std::map<int, int> writes_left;
  for (const Instruction& instruction : program) {
    for (const Resource& written : instruction.writes) {
      if (written.kind == gradients) ++writes_left[written.index];
    }
  }
  std::map<int, int> reductions;
  Program out;
  for (Instruction& instruction : program) {
    Program after;
    for (Resource& written : instruction.writes) {
      if (written.kind != gradients) continue;
      const Resource sums = written;
      const int group = sums.index;
      const Placement placement = place(model.groups[group], strategy);
      const bool last = --writes_left[group] == 0;
      if (placement.gradients == Lifetime::use) {
        written = {unreduced, group, reductions[group]++};
        after.push_back({Instruction::reduce, group, instruction.micro_batch, {written}, {sums}, Axis::shard});
        if (written.instance > 0) after.back().reads.push_back(sums);
      } else if (last && placement.shards > 1) {
        after.push_back({Instruction::reduce, group, instruction.micro_batch, {sums}, {sums}, Axis::shard});
      }
      if (last && strategy.mesh.size(Axis::replica) > 1) {
        after.push_back({Instruction::all_reduce, group, instruction.micro_batch, {sums}, {sums}, Axis::replica});
      }
    }
    out.push_back(std::move(instruction));
    std::ranges::move(after, std::back_inserter(out));
  }
  program = std::move(out);
}

void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy) {
  const auto is_prefetch = [&](const Instruction& instruction, bool for_one_use) {
    return instruction.op == Instruction::gather && instruction.in_background() &&
           (place(model.groups[instruction.target], strategy).weights == Lifetime::use) == for_one_use;
  };
  // What stays for the step costs nothing more by starting at once, and what does not starts one unit ahead.
  const auto rest =
      std::ranges::stable_partition(program, [&](const Instruction& one) { return is_prefetch(one, false); });
  auto previous_unit = rest.end();
  for (auto at = rest.begin(); at != rest.end(); ++at) {
    if (at->runs_unit()) previous_unit = at;
    if (is_prefetch(*at, true) && previous_unit != rest.end()) previous_unit = std::rotate(previous_unit, at, at + 1);
  }
}

}  // namespace braid
