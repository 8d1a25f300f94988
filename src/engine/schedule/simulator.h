#pragma once

#include "base/specs/op_cost.h"
#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

// Estimates a program's memory and time by walking it as the executor would, with sizes in place of tensors.
namespace braid::engine {

struct RunFootprint {
  int64_t peak_bytes = 0;  // peak memory above what was allocated at the start
  OpCost op_cost;
};

// The memory and cost of one unit on one micro-batch, from a dry run.
struct UnitFootprint {
  RunFootprint scoring;  // a forward that saves nothing for backward
  RunFootprint forward;
  RunFootprint backward;
  int64_t entering_bytes = 0;  // the activations that reach it from earlier units
  int64_t saved_bytes = 0;
  int64_t offloaded_activation_bytes = 0;  // the saved tensors' size when offloaded, padded to disk blocks
};

struct Footprints {
  int64_t batch_bytes = 0;
  // Both are indexed by UnitSpec::same_work_as.
  std::vector<UnitFootprint> kept;
  std::vector<UnitFootprint> recomputed;
  int64_t gemm_shapes = 0;

  const UnitFootprint& of(const UnitSpec& unit, bool recompute) const {
    return (recompute ? recomputed : kept)[unit.same_work_as];
  }
  // The instruction must be a forward or a backward.
  const RunFootprint& of(const Instruction& instruction, const ModelSpec& model) const;
};

// A connection from a rank to other ranks, or to an offload tier.
struct Link {
  double bytes_per_second = 1;
  double latency = 0;
  double core_share = 0;  // the fraction of a transfer's time that is taken away from compute

  double seconds(double bytes) const { return latency + bytes / bytes_per_second; }
};

// A product in 8 bits is taken to be twice as fast, and so counts half.
inline double weighted_flops(const OpCost& op_cost) {
  return op_cost.flops - 0.5 * op_cost.flops_in_8_bits;
}

// The hardware speeds of one rank.
struct Speeds {
  bool on_cpu = true;
  double flops = 1;
  double memory_bytes_per_second = 1;
  double host_bytes_per_second = 1;
  double launch_seconds = 0;
  PerAxis<Link> to_ranks;
  PerTier<Link> inbound;
  PerTier<Link> outbound;

  double seconds(const OpCost& op_cost) const;
};

struct Simulated {
  // These two are taken at the peak of their sum. Buffers are all-gathered weights, unreduced gradients and the slices
  // of an offloaded update.
  int64_t activation_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t offloaded_activation_bytes = 0;

  // Running totals over the program.
  struct Totals {
    double seconds = 0;
    PerAxis<double> sent_bytes;
    PerTier<double> offload_bytes;  // both directions together
  };
  std::vector<Totals> at_loads;  // the totals as each micro-batch is loaded
  Totals at_end;

  int64_t peak_bytes() const { return activation_bytes + buffer_bytes; }
};

// Memory is estimated from the `largest` micro-batch, and time from the `typical` one. Waiting for other pipeline
// stages is not modelled.
Simulated simulate(const Program& program, const ModelSpec& model, const Strategy& strategy, const Footprints& largest,
                   const Footprints& typical, const Speeds& speeds);

}  // namespace braid::engine
