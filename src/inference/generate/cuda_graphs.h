#pragma once

#include "inference/generate/limits.h"

namespace braid::inference {

// A pass of one token a sequence launches hundreds of kernels that each take microseconds, so a GPU would mostly wait
// for the host. Such passes are recorded, once for each adapter and power of two of rows, and then replayed.
class CudaGraphs {
 public:
  // All must outlive this.
  CudaGraphs(engine::Engine& engine, const engine::Program& program, const engine::StepInputs& inputs,
             const engine::GeneratorLimits& limits);

  // The batch's logits, or nothing if it has to run as usual.
  std::optional<std::vector<float>> run(Batch batch);

 private:
  using Recording = engine::RecordedPasses::Recording;

  void drop_stale_recordings();
  nn::DeviceBatch load(const Batch& batch);
  Tensor compute(const nn::DeviceBatch& input);
  void record(Recording& recording, int64_t rows, int adapter);
  std::vector<float> replay(const Recording& recording, const nn::DeviceBatch& input);

  engine::Engine& engine_;
  const engine::Program& program_;
  const engine::StepInputs& inputs_;
  int64_t most_pages_;
  bool is_possible_;
  std::set<const Recording*> checked_;  // against a plain pass, by this generator
};

}  // namespace braid::inference
