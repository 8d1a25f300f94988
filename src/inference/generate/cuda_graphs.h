#pragma once

#include "inference/generate/limits.h"

namespace braid {

// A pass of one token a sequence launches hundreds of kernels that each take microseconds, so a GPU would mostly wait
// for the host. Such passes are recorded, once for each adapter and power of two of rows, and then replayed.
class CudaGraphs {
 public:
  // All must outlive this.
  CudaGraphs(Engine& engine, const Program& program, const StepInputs& inputs, const GeneratorLimits& limits);

  // The batch's logits, or nothing if it has to run as usual.
  std::optional<std::vector<float>> run(Batch batch);

 private:
  using Recording = RecordedPasses::Recording;

  void drop_stale_recordings();
  DeviceBatch load(const Batch& batch);
  Tensor compute(const DeviceBatch& input);
  void record(Recording& recording, int64_t rows, int adapter);
  std::vector<float> replay(const Recording& recording, const DeviceBatch& input);

  Engine& engine_;
  const Program& program_;
  const StepInputs& inputs_;
  int64_t most_pages_;
  bool is_possible_;
  std::set<const Recording*> checked_;  // against a plain pass, by this generator
};

}  // namespace braid
