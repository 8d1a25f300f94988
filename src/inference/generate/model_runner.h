#pragma once

#include "inference/generate/cuda_graphs.h"

namespace braid::inference {

// Runs generation's forward passes through the training layers, on any layout, and owns the KV cache. The last stage of
// each pipeline leads it, since the logits are there. Weights that are gathered for generation are freed with the
// runner. If a pass involves other ranks, all must make the same calls: a rank with nothing left to generate may still
// hold weights that the others need.
class ModelRunner {
 public:
  ModelRunner(engine::Engine& engine, const engine::GeneratorLimits& limits);

  bool is_leader() const { return leader_ == engine_.world.rank(); }
  // Returns how many micro-batches a pass may have: one for each pipeline stage, to keep them all busy.
  int micro_batches() const { return engine_.strategy.mesh.stages; }

  // Returns the logits of each batch's scored tokens, or nothing if no participating rank has a batch. They are valid
  // until the next pass.
  std::optional<std::vector<Tensor>> run(std::vector<Batch> own_batches);

 private:
  std::optional<std::vector<Batch>> share_leader_batches(std::vector<Batch> own_batches);
  std::vector<Tensor> compute(std::vector<Batch> batches);

  engine::Engine& engine_;
  int leader_;
  nn::DecodeState state_;
  engine::HeldWeights held_;
  engine::StepInputs inputs_;
  engine::Program program_;
  bool needs_other_ranks_;
  CudaGraphs cuda_graphs_;
  std::vector<vision::SharedImage> images_of_pass_;
};

}  // namespace braid::inference
