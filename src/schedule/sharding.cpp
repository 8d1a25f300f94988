#include "schedule/sharding.h"

#include <map>

namespace braid {

namespace {

using enum Resource::Kind;

// Writes the gathers for a program's uses of groups, which it is told of in order.
class GatherWriter {
 public:
  explicit GatherWriter(Program& out) : out_(out) {}

  // Where the whole weights are for this use, which counts the instructions that run a unit.
  Resource whole_weights(int group, const Placement& placement, int use, int micro_batch) {
    if (placement.weights == Lifetime::run && placement.shards() == 1) return {weights, group};
    const bool first = !held_.contains(group);
    Held& held = held_[group];
    // Two uses in a row, as the head's forward and backward are, share one gather.
    const bool stale = placement.weights == Lifetime::use && held.last_use + 1 < use;
    held.last_use = use;
    if (!first && !stale) return held.whole;

    Resource from{weights, group};
    held.whole = placement.weights == Lifetime::run ? from : Resource{gathered, group, use};
    if (placement.nodes > 1) {
      const Resource part = placement.node_copy ? Resource{node_copy, group} : held.whole;
      if (first || !placement.node_copy)
        out_.push_back({Instruction::gather, group, micro_batch, {from}, {part}, Axis::node});
      from = part;
    }
    out_.push_back({Instruction::gather, group, micro_batch, {from}, {held.whole}});
    if (placement.shards() > 1) out_.back().among = Axis::shard;
    return held.whole;
  }

 private:
  struct Held {
    Resource whole;
    int last_use;
  };

  Program& out_;
  std::map<int, Held> held_;
};

// From `whole` into the shard's sums, which already hold some if it is a later buffer.
void write_reduce(Program& out, const Resource& whole, const Placement& placement, int micro_batch) {
  const Resource sums{gradients, whole.index};
  if (placement.nodes > 1)
    out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {whole}, Axis::shard});
  out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {sums}, placement.shard_hop()});
  if (whole.instance > 0) out.back().reads.push_back(sums);
}

}  // namespace

void add_gathers(Program& program, const ModelSpec& model, const Strategy& strategy) {
  Program out;
  GatherWriter gathers(out);
  int use = 0;
  for (Instruction& instruction : program) {
    use += instruction.runs_unit() ? 1 : 0;
    for (Resource& read : instruction.reads) {
      if (read.kind == weights)
        read =
            gathers.whole_weights(read.index, place(model.groups[read.index], strategy), use, instruction.micro_batch);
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
  std::map<int, int> buffers;
  // These cannot end before the first stage's last backward. Started any sooner on the last stage, one would hold up a
  // GPU that waits for all its streams, as it does to load a kernel, and the first stage would never get that far.
  Program over_ends;
  Program out;
  for (Instruction& instruction : program) {
    Program after;
    for (Resource& written : instruction.writes) {
      if (written.kind != gradients) continue;
      const Resource sums = written;
      const int group = sums.index;
      const Placement placement = place(model.groups[group], strategy);
      const bool last = --writes_left[group] == 0;
      if (placement.gradients == Lifetime::use) written = {unreduced, group, buffers[group]++};
      if (placement.shards() > 1 && (last || written != sums))
        write_reduce(after, written, placement, instruction.micro_batch);
      if (!last) continue;
      const auto sum_along = [&](Axis axis) {
        return Instruction{Instruction::all_reduce, group, instruction.micro_batch, {sums}, {sums}, axis};
      };
      if (strategy.mesh.size(Axis::replica) > 1) after.push_back(sum_along(Axis::replica));
      if (stages_holding(group, model, strategy).size() > 1) over_ends.push_back(sum_along(Axis::ends));
    }
    out.push_back(std::move(instruction));
    std::ranges::move(after, std::back_inserter(out));
  }
  std::ranges::move(over_ends, std::back_inserter(out));
  program = std::move(out);
}

void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy) {
  const auto is_prefetch = [&](const Instruction& instruction, bool for_one_use) {
    if (instruction.op != Instruction::gather || !instruction.in_background()) return false;
    const bool lasts_the_step = instruction.writes[0].kind == node_copy ||
                                place(model.groups[instruction.target], strategy).weights != Lifetime::use;
    return lasts_the_step != for_one_use;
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
