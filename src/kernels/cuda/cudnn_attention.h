#pragma once

#include <optional>
#include <vector>

#include <cuda_runtime_api.h>

#include "kernels/views.h"

namespace braid::kernels::cuda {

// One call of cuDNN's attention over packed rows: forward, or with gradients, backward. It has no window.
//
// LibTorch's own call builds a new graph for each packing, which takes far longer than running it. Here lengths and
// counts are rounded up, so a run builds a few graphs and keeps them.
class CudnnAttention {
 public:
  // Reads no data.
  explicit CudnnAttention(const AttentionProblem& problem, const std::optional<AttentionGradients>& gradients = {});

  int64_t workspace_bytes() const;
  // The spans' lengths and places. `run` needs a copy on the device.
  const std::vector<int64_t>& layout() const { return layout_; }
  void run(int64_t* layout, void* workspace, cudaStream_t stream) const;

  struct Operand {
    Heads heads;
    bool by_keys;
  };

 private:
  struct Graph;

  std::vector<Operand> operands_;
  int64_t slots_;  // for spans
  std::vector<int64_t> layout_;
  const Graph* graph_;
};

}  // namespace braid::kernels::cuda
