#pragma once

#include <optional>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>

#include "backend/kernels/views.h"

namespace braid::kernels::cuda {

// cuDNN's attention over packed rows: forward, or with gradients, backward. It has no window, and no span is empty. The
// log-sum-exps are dense, with the rows that cudnn_sizes.h gives.
//
// LibTorch's own call builds a new graph for each packing, which takes far longer than running it. Here a run builds a
// few graphs and keeps them. Lengths are rounded up to a power of two. The number of spans cannot be, since cuDNN takes
// empty ones only from 9.25 on, so 13 spans run as calls of 8, 4 and 1.
class CudnnAttention {
 public:
  // Reads no data.
  CudnnAttention(const AttentionProblem& problem, const std::optional<AttentionGradients>& gradients);

  // Why cuDNN has no plan for these shapes, if it has none. It cannot be run then.
  std::optional<std::string> refusal() const;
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
  struct Call {
    const Graph* graph;
    int64_t spans;
    int64_t layout_begin;
    std::vector<void*> operands;  // at the first span's rows
  };

  std::vector<Call> calls_;
  std::vector<int64_t> layout_;
};

}  // namespace braid::kernels::cuda
