#pragma once

#include "base/specs/op_cost.h"
#include "base/specs/strategy.h"
#include "engine/schedule/program.h"

// Walks a program as the executor would, with numbers in place of tensors.
namespace braid::engine {

struct RunFootprint {
  int64_t peak_bytes = 0;  // the most that it holds beyond what it began with
  OpCost op_cost;
};

// Of one unit on one micro-batch, from a dry run.
struct UnitFootprint {
  RunFootprint scoring;  // a forward that keeps nothing
  RunFootprint forward;
  RunFootprint backward;
  int64_t saved_bytes = 0;
  int64_t offloaded_activation_bytes = 0;  // the same, padded to the disk's blocks
};

struct Footprints {
  int64_t batch_bytes = 0;
  int64_t rows_bytes = 0;  // what passes from one unit to the next
  // By UnitSpec::like.
  std::vector<UnitFootprint> kept;
  std::vector<UnitFootprint> recomputed;
  int64_t gemm_shapes = 0;

  const UnitFootprint& of(const UnitSpec& unit, bool recompute) const {
    return (recompute ? recomputed : kept)[unit.like];
  }
  // Of a forward or backward.
  const RunFootprint& of(const Instruction& instruction, const ModelSpec& model) const;
};

// A way for bytes to leave or reach a rank.
struct Link {
  double bytes_per_second = 1;
  double latency = 0;
  double core_share = 0;  // of its time, which it takes from computing

  double seconds(double bytes) const { return latency + bytes / bytes_per_second; }
};

// One rank's.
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
  // At the peak of their sum. Buffers are gathered weights, unreduced gradients and slices being updated.
  int64_t activation_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t offloaded_activation_bytes = 0;

  // What is counted as the program goes on.
  struct Totals {
    double seconds = 0;
    PerAxis<double> sent_bytes;
    PerTier<double> offload_bytes;  // both ways
  };
  std::vector<Totals> at_loads;  // as each micro-batch is loaded
  Totals at_end;

  int64_t peak_bytes() const { return activation_bytes + buffer_bytes; }
};

// Memory is by the `largest` micro-batch and time by the `typical` one. The stage never waits for another.
Simulated simulate(const Program& program, const ModelSpec& model, const Strategy& strategy, const Footprints& largest,
                   const Footprints& typical, const Speeds& speeds);

}  // namespace braid::engine
