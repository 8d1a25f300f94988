#pragma once

#include "base/specs/strategy.h"

namespace braid::plan {

// A rank's bytes on one tier, by kind.
struct MemoryBreakdown {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // moments, and master weights that have a 16-bit copy
  int64_t activations = 0;
  int64_t buffers = 0;
  int64_t snapshots = 0;  // checkpoint snapshots, in shared memory
  int64_t runtime = 0;    // libraries and workspaces, and the tokenized data

  int64_t model_state() const { return weights + gradients + optimizer; }
  int64_t total() const { return model_state() + activations + buffers + snapshots + runtime; }
  void add(const MemoryBreakdown& more);
};

// Returns, for each pipeline stage, what one rank's ParamStore holds between steps. A test checks this against the real
// store.
std::vector<PerTier<MemoryBreakdown>> param_store_memory(const ModelSpec& model, const Strategy& strategy, bool on_cpu);

// Returns, for each pipeline stage, the size of one rank's shard file in a checkpoint.
std::vector<int64_t> checkpoint_bytes_of(const ModelSpec& model, const Strategy& strategy);

}  // namespace braid::plan
