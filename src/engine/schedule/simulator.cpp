#include "engine/schedule/simulator.h"

#include <map>

#include "base/specs/buffers.h"

namespace braid::engine {
namespace {

// Tracks the live buffers and the peak memory, for one size of micro-batch.
class MemoryTracker {
 public:
  MemoryTracker(const ModelSpec& model, const Strategy& strategy, const Footprints& footprints)
      : model_(model), strategy_(strategy), footprints_(footprints) {}

  int64_t bytes_of(const Resource& resource) const {
    if (resource.kind == Resource::batch) return footprints_.batch_bytes;
    if (resource.kind == Resource::saved || resource.kind == Resource::restored) return unit_of(resource).saved_bytes;
    if (is_activation(resource)) {
      // The last unit's output is only one number per token.
      if (resource.index == std::ssize(model_.units)) return 0;
      return footprints_.of(model_.units[resource.index], false).entering_bytes;
    }
    const GroupSpec& group = model_.groups[resource.index];
    const Placement placement = place(group, strategy_);
    if (resource.kind == Resource::unreduced) return placement.whole_elements() * size_of(strategy_.gradient_type);
    const int64_t part = resource.kind == Resource::fetched ? placement.shard_elements : placement.part_elements();
    return layer_bytes(group, strategy_.precision,
                       resource.kind == Resource::gathered ? placement.whole_elements() : part);
  }

  void note_recompute(const Instruction& instruction) {
    if (instruction.runs_unit()) recomputed_[instruction.target] = instruction.recompute;
  }

  // Applies the instruction and raises the peak in `out`. `update_bytes` is the device memory that an offloaded update
  // needs.
  void apply(const Instruction& instruction, int64_t update_bytes, Simulated& out) {
    note_recompute(instruction);
    if (instruction.op == Instruction::release) {
      for (const Resource& freed : instruction.writes) total_for(freed) -= alive_.extract(freed).mapped();
      return;
    }
    // A unit's activations are already in its footprint, so they are added only after the peak is taken.
    for (const Resource& written : instruction.writes) {
      if (!instruction.runs_unit() || !is_activation(written)) allocate(written);
    }
    const int64_t activations =
        activations_ + (instruction.runs_unit() ? footprints_.of(instruction, model_).peak_bytes : 0);
    const int64_t buffers = buffers_ + (instruction.op == Instruction::update_offloaded ? update_bytes : 0);
    if (activations + buffers > out.peak_bytes()) {
      out.activation_bytes = activations;
      out.buffer_bytes = buffers;
    }
    for (const Resource& written : instruction.writes) allocate(written);
    if (instruction.op != Instruction::evict || !instruction.moves_saved_tensors()) return;
    int64_t& slot_bytes = slot_bytes_[instruction.writes[0].index];
    const int64_t growth = std::max<int64_t>(0, unit_of(instruction.reads[0]).offloaded_activation_bytes - slot_bytes);
    slot_bytes += growth;
    out.offloaded_activation_bytes += growth;
  }

 private:
  static bool is_activation(const Resource& resource) { return resource.kind <= Resource::restored; }
  const UnitFootprint& unit_of(const Resource& saved) const {
    return footprints_.of(model_.units[saved.index], recomputed_[saved.index]);
  }
  int64_t& total_for(const Resource& resource) { return is_activation(resource) ? activations_ : buffers_; }

  void allocate(const Resource& resource) {
    if (!resource.transient() || alive_.contains(resource)) return;
    const int64_t bytes = bytes_of(resource);
    alive_[resource] = bytes;
    total_for(resource) += bytes;
  }

  const ModelSpec& model_;
  const Strategy& strategy_;
  const Footprints& footprints_;
  std::vector<bool> recomputed_ = std::vector<bool>(model_.units.size());
  std::map<Resource, int64_t> alive_;
  std::map<int, int64_t> slot_bytes_;
  int64_t activations_ = 0;
  int64_t buffers_ = 0;
};

// Estimates how long each instruction takes, and counts the bytes that it transfers.
class TimeEstimator {
 public:
  struct Duration {
    double seconds = 0;
    double core_share = 0;
    bool on_disk = false;
  };

  TimeEstimator(const ModelSpec& model, const Strategy& strategy, const Footprints& typical, const Speeds& speeds,
                Simulated::Totals& totals)
      : model_(model),
        strategy_(strategy),
        typical_(typical),
        sizes_(model, strategy, typical),
        speeds_(speeds),
        totals_(totals) {}

  Duration of(const Instruction& instruction) {
    sizes_.note_recompute(instruction);
    switch (instruction.op) {
      case Instruction::forward:
      case Instruction::backward:
        return compute(typical_.of(instruction, model_).op_cost);
      case Instruction::exchange:
        return exchange(instruction);
      case Instruction::gather:
      case Instruction::reduce:
      case Instruction::all_reduce:
        return collective(instruction);
      case Instruction::fetch:
      case Instruction::evict:
        return offload(instruction);
      case Instruction::sum_squares:
        return compute({.traffic_bytes = gradient_bytes(placement_of(instruction.target)), .tensors = 1});
      case Instruction::update:
        return compute({.traffic_bytes = update_traffic(placement_of(instruction.target)), .tensors = 1});
      case Instruction::update_offloaded:
        return run_offloaded_update(instruction);
      default:
        return {};
    }
  }

 private:
  Placement placement_of(int group) const { return place(model_.groups[group], strategy_); }
  int64_t gradient_bytes(const Placement& placement) const {
    return placement.shard_elements * size_of(strategy_.gradient_type);
  }
  // The update both reads and writes the master weights and the moments.
  int64_t update_traffic(const Placement& placement) const {
    return gradient_bytes(placement) + 2 * (4 * placement.shard_elements + moment_bytes(placement));
  }
  int64_t moment_bytes(const Placement& placement) const {
    return 2 * bytes_of_moment(strategy_.moment_type, placement.shard_elements);
  }

  Duration compute(const OpCost& op_cost) {
    totals_.sent_bytes[Axis::sequence] += op_cost.sent_bytes;
    totals_.sent_bytes[Axis::experts] += op_cost.routed_bytes;
    return {speeds_.seconds(op_cost)};
  }

  Duration send(Axis axis, double bytes) {
    totals_.sent_bytes[axis] += bytes;
    return {speeds_.to_ranks[axis].seconds(bytes), speeds_.to_ranks[axis].core_share};
  }

  Duration exchange(const Instruction& instruction) {
    if (instruction.reads.empty())
      return {speeds_.to_ranks[Axis::stage].seconds(sizes_.bytes_of(instruction.writes[0]))};
    int64_t bytes = 0;
    for (const Resource& sent : instruction.reads) bytes += sizes_.bytes_of(sent);
    return send(Axis::stage, bytes);
  }

  Duration collective(const Instruction& instruction) {
    const GroupSpec& group = model_.groups[instruction.target];
    const Placement placement = place(group, strategy_);
    if (!instruction.among) return compute({.traffic_bytes = 6 * placement.shard_elements, .tensors = 1});
    const Axis axis = *instruction.among;
    const int others = strategy_.mesh.size(axis) - 1;
    if (instruction.op == Instruction::all_reduce)
      return send(axis, 2.0 * gradient_bytes(placement) * others / (others + 1));
    const int64_t elements = others * (axis == Axis::node ? placement.shard_elements : placement.part_elements());
    if (instruction.op == Instruction::reduce) {
      return send(axis, strategy_.int4_gradients ? elements / kQuantBlock * record_bytes(4)
                                                 : elements * size_of(strategy_.gradient_type));
    }
    return send(axis, strategy_.sends_in_int8(group, axis) ? quantized_bytes(QuantType::int8, elements)
                                                           : layer_bytes(group, strategy_.precision, elements));
  }

  Duration move(const PerTier<Link>& links, Tier tier, int64_t bytes) {
    totals_.offload_bytes[tier] += bytes;
    return {links[tier].seconds(bytes), links[tier].core_share, tier == Tier::disk};
  }

  Duration offload(const Instruction& instruction) {
    const bool fetches = instruction.op == Instruction::fetch;
    const PerTier<Link>& links = fetches ? speeds_.inbound : speeds_.outbound;
    const int64_t on_device = sizes_.bytes_of(fetches ? instruction.writes[0] : instruction.reads[0]);
    if (instruction.moves_saved_tensors()) return move(links, strategy_.activations, on_device);
    if (instruction.reads[0].kind == Resource::weights) return move(links, strategy_.params, on_device);
    return move(links, strategy_.optimizer, gradient_bytes(placement_of(instruction.target)));
  }

  // The time is that of the slowest of the disk, the host-device bus and the update itself, since they overlap.
  Duration run_offloaded_update(const Instruction& instruction) {
    const bool on_host = strategy_.optimizer != Tier::device;
    PerTier<double> busy;
    double update_seconds = 0;
    for (const Resource& written : instruction.writes) {
      if (written.kind != Resource::weights) continue;
      const Placement placement = placement_of(written.index);
      update_seconds +=
          update_traffic(placement) / (on_host ? speeds_.host_bytes_per_second : speeds_.memory_bytes_per_second);
      const auto add_transfer = [&](const PerTier<Link>& links, Tier home, int64_t bytes) {
        if (home == (on_host ? Tier::host : Tier::device)) return;
        const Tier link_tier = std::max(home, Tier::host);
        const Duration moving = move(links, link_tier, bytes);
        busy[link_tier] += moving.seconds;
        update_seconds += moving.seconds * moving.core_share;
      };
      add_transfer(speeds_.inbound, placement.gradients_tier, gradient_bytes(placement));
      if (placement.rounded) add_transfer(speeds_.outbound, placement.weights_tier, 2 * placement.shard_elements);
      for (const PerTier<Link>* links : {&speeds_.inbound, &speeds_.outbound}) {
        add_transfer(*links, placement.master_tier(), 4 * placement.shard_elements);
        add_transfer(*links, placement.moments_tier, moment_bytes(placement));
      }
    }
    return {std::max(update_seconds, std::ranges::max(busy.values))};
  }

  const ModelSpec& model_;
  const Strategy& strategy_;
  const Footprints& typical_;
  MemoryTracker sizes_;
  const Speeds& speeds_;
  Simulated::Totals& totals_;
};

}  // namespace

const RunFootprint& Footprints::of(const Instruction& instruction, const ModelSpec& model) const {
  const UnitFootprint& unit = of(model.units[instruction.target], instruction.recompute);
  if (instruction.op == Instruction::backward) return unit.backward;
  return find_kind(instruction.writes, Resource::saved) != nullptr ? unit.forward : unit.scoring;
}

double Speeds::seconds(const OpCost& op_cost) const {
  const auto all_to_all_seconds = [&](Axis axis, int64_t bytes) {
    return bytes > 0 ? to_ranks[axis].seconds(bytes) : 0;
  };
  return weighted_flops(op_cost) / flops + op_cost.traffic_bytes / memory_bytes_per_second +
         (op_cost.tensors + op_cost.launches) * launch_seconds +
         all_to_all_seconds(Axis::sequence, op_cost.sent_bytes) +
         all_to_all_seconds(Axis::experts, op_cost.routed_bytes);
}

Simulated simulate(const Program& program, const ModelSpec& model, const Strategy& strategy, const Footprints& largest,
                   const Footprints& typical, const Speeds& speeds) {
  Simulated out;
  MemoryTracker memory(model, strategy, largest);
  TimeEstimator timing(model, strategy, typical, speeds, out.at_end);
  const bool updates_on_device = speeds.on_cpu || strategy.optimizer == Tier::device;
  const int64_t update_bytes = updates_on_device ? BufferSizes(model, strategy, speeds.on_cpu).update_bytes() : 0;

  const std::vector<std::vector<int>> waits = waits_of(program);
  std::vector<double> ends(program.size());
  PerStream<double> free_at;
  double disk_free_at = 0;
  double& now = free_at[StreamId::compute];
  for (size_t at = 0; at < program.size(); ++at) {
    const Instruction& instruction = program[at];
    memory.apply(instruction, update_bytes, out);
    if (instruction.op == Instruction::load) {
      out.at_loads.push_back(out.at_end);
      out.at_loads.back().seconds = now;
    }
    const auto [seconds, core_share, on_disk] = timing.of(instruction);
    double start = std::max({now, free_at[instruction.stream()], on_disk ? disk_free_at : 0});
    for (const int earlier : waits[at]) start = std::max(start, ends[earlier]);
    ends[at] = start + seconds;
    free_at[instruction.stream()] = ends[at];
    if (on_disk) disk_free_at = ends[at];
    now += seconds * core_share;
  }
  out.at_end.seconds = std::ranges::max(free_at.values);
  return out;
}

}  // namespace braid::engine
