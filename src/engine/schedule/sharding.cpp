#include "engine/schedule/sharding.h"

#include <map>

namespace braid::engine {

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
    if (placement.weights_tier != Tier::device && (first || !placement.node_copy)) {
      const Resource shard = placement.shards() > 1 ? Resource{fetched, group, use} : held.whole;
      out_.push_back({Instruction::fetch, group, micro_batch, {from}, {shard}});
      if (placement.shards() == 1) return held.whole;
      from = shard;
    }
    if (placement.nodes > 1) {
      const Resource part = placement.node_copy ? Resource{node_copy, group} : held.whole;
      if (first || !placement.node_copy)
        out_.push_back({Instruction::gather, group, micro_batch, {from}, {part}, Axis::node});
      from = part;
    }
    out_.push_back({Instruction::gather, group, micro_batch, {from}, {held.whole}});
    if (placement.shards() > 1) out_.back().among = placement.part_axis();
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

// Writes what takes a buffer of gradients that has had its last write to the shard's sums.
struct ReductionWriter {
  Resource whole;
  Placement placement;
  int micro_batch;

  Resource sums() const { return {gradients, whole.index}; }
  bool is_offloaded() const { return placement.gradients_tier != Tier::device; }
  // Offloaded sums are finished inside the buffer.
  Resource latest() const { return is_offloaded() ? whole : sums(); }

  // The sums already hold some if this is a later buffer.
  void add_to_sums(Program& out) const {
    const bool later = whole.instance > 0;
    if (placement.nodes > 1)
      out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {whole}, Axis::shard});
    if (placement.shards() > 1) {
      out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {latest()}, placement.shard_hop()});
      if (later && !is_offloaded()) out.back().reads.push_back(sums());
    }
    if (later && is_offloaded())
      out.push_back({Instruction::fetch, whole.index, micro_batch, {sums(), whole}, {whole}});
  }

  void sum_along(Axis axis, Program& out) const {
    out.push_back({Instruction::all_reduce, whole.index, micro_batch, {latest()}, {latest()}, axis});
  }

  void put_away(bool final, Program& out) const {
    if (!is_offloaded()) return;
    out.push_back({Instruction::evict, whole.index, micro_batch, {whole}, {sums()}});
    if (final) out.back().writes.push_back({squares, whole.index});
  }
};

// Moves the chosen instructions to before the latest unit that precedes them.
void hoist_by_one_unit(Program::iterator begin, Program::iterator end, const auto& is_chosen) {
  auto previous_unit = end;
  for (auto at = begin; at != end; ++at) {
    if (at->runs_unit()) previous_unit = at;
    if (is_chosen(*at) && previous_unit != end) previous_unit = std::rotate(previous_unit, at, at + 1);
  }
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
      if (!last && written == sums) continue;
      const ReductionWriter writer{written, placement, instruction.micro_batch};
      writer.add_to_sums(after);
      if (last && strategy.mesh.size(placement.replica_axis()) > 1) writer.sum_along(placement.replica_axis(), after);
      const bool tied = last && strategy.mesh.stages > 1 && stages_holding(group, model, strategy).size() > 1;
      if (tied) writer.sum_along(Axis::ends, over_ends);
      writer.put_away(last, tied ? over_ends : after);
    }
    out.push_back(std::move(instruction));
    std::ranges::move(after, std::back_inserter(out));
  }
  std::ranges::move(over_ends, std::back_inserter(out));
  program = std::move(out);
}

void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy) {
  const auto is_prefetch = [](const Instruction& one) {
    return one.op == Instruction::gather ? one.in_background()
                                         : one.op == Instruction::fetch && one.reads[0].kind != gradients;
  };
  const auto lasts_the_step = [&](const Instruction& one) {
    if (one.op != Instruction::gather || !one.in_background()) return false;
    const Placement placement = place(model.groups[one.target], strategy);
    return placement.weights_tier == Tier::device &&
           (one.writes[0].kind == node_copy || placement.weights != Lifetime::use);
  };
  // What stays for the step costs nothing more by starting at once, and what does not starts one unit ahead.
  const auto rest = std::ranges::stable_partition(program, lasts_the_step);
  hoist_by_one_unit(rest.begin(), rest.end(), is_prefetch);
  // A shard that has yet to be gathered needs another.
  hoist_by_one_unit(rest.begin(), rest.end(), [](const Instruction& one) {
    return one.op == Instruction::fetch && one.writes[0].kind == fetched;
  });
}

}  // namespace braid::engine
