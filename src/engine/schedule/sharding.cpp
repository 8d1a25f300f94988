#include "engine/schedule/sharding.h"

#include <map>

namespace braid::engine {

namespace {

using enum Resource::Kind;

// Emits the all-gathers for a program's uses of parameter groups. Uses must be given in program order.
class GatherWriter {
 public:
  explicit GatherWriter(Program& out) : out_(out) {}

  // Returns the resource that holds the unsharded weights for this use. `use` counts the forwards and backwards so far.
  Resource whole_weights(int group, const Placement& placement, int use, int micro_batch) {
    if (placement.weights == Lifetime::run && placement.shards() == 1) return {weights, group};
    const bool first = !held_.contains(group);
    Held& held = held_[group];
    // Two consecutive uses, such as the head's forward and backward, share one all-gather.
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

// Emits the instructions that reduce a finished gradient buffer into the accumulated gradient shard.
struct ReductionWriter {
  Resource whole;
  Placement placement;
  int micro_batch = 0;
  bool adds_to_shard = false;  // the shard already holds gradients of this step

  Resource shard_gradients() const { return {gradients, whole.index}; }
  bool is_offloaded() const { return placement.gradients_tier != Tier::device; }
  // Offloaded gradients finish their reduction inside the unsharded buffer, and are evicted from there.
  Resource latest() const { return is_offloaded() ? whole : shard_gradients(); }

  void reduce_into_shard(Program& out) const {
    if (placement.nodes > 1)
      out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {whole}, Axis::shard});
    if (placement.shards() > 1) {
      out.push_back({Instruction::reduce, whole.index, micro_batch, {whole}, {latest()}, placement.shard_hop()});
      if (adds_to_shard && !is_offloaded()) out.back().reads.push_back(shard_gradients());
    }
    if (adds_to_shard && is_offloaded())
      out.push_back({Instruction::fetch, whole.index, micro_batch, {shard_gradients(), whole}, {whole}});
  }

  void all_reduce_over(Axis axis, Program& out) const {
    out.push_back({Instruction::all_reduce, whole.index, micro_batch, {latest()}, {latest()}, axis});
  }

  void evict_if_offloaded(bool final, Program& out) const {
    if (!is_offloaded()) return;
    out.push_back({Instruction::evict, whole.index, micro_batch, {whole}, {shard_gradients()}});
    if (final) out.back().writes.push_back({squares, whole.index});
  }
};

// Emits the instructions that make a group's gradient shard final: the sums over its replicas and its tied stages.
//
// The all-reduces of tied weights cannot finish before the first stage's last backward, so they go in `at_end`. If the
// last stage started one sooner, it would block a GPU that synchronises all its streams (as it does to load a kernel),
// and the first stage would never get that far.
void finish_reduction(const ReductionWriter& writer, const ModelSpec& model, const Strategy& strategy, Program& next,
                      Program& at_end) {
  const Axis replicas = writer.placement.replica_axis();
  if (strategy.mesh.size(replicas) > 1) writer.all_reduce_over(replicas, next);
  const bool tied = strategy.mesh.stages > 1 && stages_holding(writer.whole.index, model, strategy).size() > 1;
  if (tied) writer.all_reduce_over(Axis::ends, at_end);
  writer.evict_if_offloaded(true, tied ? at_end : next);
}

// Moves each chosen instruction to just before the forward or backward that precedes it.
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

void add_reductions(Program& program, const ModelSpec& model, const Strategy& strategy, Accumulation accumulation) {
  std::map<int, int> writes_left;
  for (const Instruction& instruction : program) {
    for (const Resource& written : instruction.writes) {
      if (written.kind == gradients) ++writes_left[written.index];
    }
  }
  std::map<int, int> buffers;
  Program tied_reductions;
  Program out;
  for (Instruction& instruction : program) {
    Program after;
    for (Resource& written : instruction.writes) {
      if (written.kind != gradients) continue;
      const int group = written.index;
      const Placement placement = place(model.groups[group], strategy);
      --writes_left[group];
      const bool is_final = accumulation.is_last && writes_left[group] == 0;
      if (placement.gradients == Lifetime::use) {
        written = {unreduced, group, buffers[group]};
        ++buffers[group];
      } else {
        // A persistent buffer accumulates in place, and is reduced only once.
        if (!accumulation.is_first) instruction.reads.push_back(written);
        if (!is_final) continue;
      }
      const bool adds_to_shard = written.transient() && (written.instance > 0 || !accumulation.is_first);
      const ReductionWriter writer{written, placement, instruction.micro_batch, adds_to_shard};
      writer.reduce_into_shard(after);
      if (is_final) {
        finish_reduction(writer, model, strategy, after, tied_reductions);
      } else {
        writer.evict_if_offloaded(false, after);
      }
    }
    out.push_back(std::move(instruction));
    std::ranges::move(after, std::back_inserter(out));
  }
  std::ranges::move(tied_reductions, std::back_inserter(out));
  program = std::move(out);
}

Program deferred_reductions(const std::set<int>& groups, const ModelSpec& model, const Strategy& strategy) {
  Program program;
  Program tied_reductions;
  for (const int group : groups) {
    ReductionWriter writer{.whole = {gradients, group}, .placement = place(model.groups[group], strategy)};
    if (writer.placement.gradients == Lifetime::run) writer.reduce_into_shard(program);
    if (writer.is_offloaded()) {
      writer.whole = {unreduced, group};
      program.push_back({Instruction::fetch, group, 0, {writer.shard_gradients()}, {writer.whole}});
    }
    finish_reduction(writer, model, strategy, program, tied_reductions);
  }
  std::ranges::move(tied_reductions, std::back_inserter(program));
  return program;
}

void hoist_prefetches(Program& program, const ModelSpec& model, const Strategy& strategy) {
  const auto is_prefetch = [](const Instruction& candidate) {
    return candidate.op == Instruction::gather
               ? candidate.in_background()
               : candidate.op == Instruction::fetch && candidate.reads[0].kind != gradients;
  };
  const auto lasts_the_step = [&](const Instruction& candidate) {
    if (candidate.op != Instruction::gather || !candidate.in_background()) return false;
    const Placement placement = place(model.groups[candidate.target], strategy);
    return placement.weights_tier == Tier::device &&
           (candidate.writes[0].kind == node_copy || placement.weights != Lifetime::use);
  };
  // A buffer that lives for the whole step costs no more memory if its all-gather starts first. Other prefetches start
  // one unit ahead.
  const auto rest = std::ranges::stable_partition(program, lasts_the_step);
  hoist_by_one_unit(rest.begin(), rest.end(), is_prefetch);
  // A fetched shard that must still be all-gathered starts one more unit ahead.
  hoist_by_one_unit(rest.begin(), rest.end(), [](const Instruction& candidate) {
    return candidate.op == Instruction::fetch && candidate.writes[0].kind == fetched;
  });
}

}  // namespace braid::engine
