#pragma once

#include "inference/generate/cuda_graphs.h"

namespace braid::inference {

// Runs generation's passes through the training layers, on any layout, and owns the cache. The last stage of each
// pipeline leads it, since the logits are there. Weights that are gathered for it go when it does. Where a pass
// involves other ranks, all make the same calls: one that has nothing left to generate may still have weights that the
// others need.
class ModelRunner {
 public:
  ModelRunner(engine::Engine& engine, const engine::GeneratorLimits& limits);

  bool leads() const { return leader_ == engine_.world.rank(); }
  // How many a pass may have, to keep the stages busy.
  int micro_batches() const { return engine_.strategy.mesh.stages; }

  // The logits of the scored rows, in order. Nothing if no rank that takes part has a batch.
  std::optional<std::vector<float>> run(std::vector<Batch> own);

 private:
  std::optional<std::vector<Batch>> batches_of_leader(std::vector<Batch> own);
  std::vector<float> compute(std::vector<Batch> batches);

  engine::Engine& engine_;
  int leader_;
  nn::DecodeState state_;
  engine::HeldWeights held_;
  engine::StepInputs inputs_;
  engine::Program program_;
  bool needs_others_;
  CudaGraphs cuda_graphs_;
};

}  // namespace braid::inference
