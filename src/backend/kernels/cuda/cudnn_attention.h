#pragma once

#include <optional>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>

#include "backend/kernels/views.h"

namespace braid::kernels::cuda {

// cuDNN's attention over packed sequences: the forward pass, or the backward pass if there are gradients. It has no
// sliding window, and no span may be empty. The log-sum-exps are contiguous, with the row count from cudnn_sizes.h.
//
// LibTorch's own call builds a new graph for each packing, which takes far longer than running it. Here a run builds a
// few graphs and keeps them. Lengths are rounded up to a power of two. The number of spans cannot be, since cuDNN takes
// empty ones only from 9.25 on, so 13 spans run as calls of 8, 4 and 1.
class CudnnAttention {
 public:
  // Reads no tensor data.
  CudnnAttention(const AttentionProblem& problem, const std::optional<AttentionGradients>& gradients);

  // Returns the reason if cuDNN has no plan for these shapes. run() must not be called then.
  std::optional<std::string> refusal() const;
  int64_t workspace_bytes() const;
  // The spans' lengths and offsets. `run` needs a copy on the device.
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
    std::vector<void*> operands;  // pointers to the first span's rows
  };

  std::vector<Call> calls_;
  std::vector<int64_t> layout_;
};

}  // namespace braid::kernels::cuda
