#pragma once

#include "model/layers/grouped_norm.h"
#include "model/layers/linear.h"

// Qwen4's several residual streams. A row of hidden states holds them side by side.
namespace braid::nn {

// Reads one input for a layer from the streams. With n for the normalised streams, that is the mean over the streams
// of n * sigmoid(up(silu(down(n) / streams))).
struct HyperConnection {
  struct Reading {
    Tensor input;
    Tensor injection_logits;  // [tokens, streams], unless the connection only reads
  };

  GroupedNorm norm;  // has a group for each stream
  Linear down;       // its outputs after those that `up` takes are the injection logits
  Linear up;

  Reading forward(const Pass& pass, const Tensor& x) const;
  // Returns the gradient of x, plus `residual` if given.
  Tensor backward(const Pass& pass, const Reading& gradients, const Tensor& residual = {}) const;

  // Views a row as [streams, hidden size].
  Tensor by_stream(const Tensor& x) const { return x.unflatten(1, {norm.groups, x.size(1) / norm.groups}); }
  // Views one value of the hidden size as the same value in every stream.
  Tensor in_every_stream(const Tensor& x) const { return x.unsqueeze(1).expand({-1, norm.groups, -1}); }

 private:
  int64_t rank() const { return up.fused_weights[0].weight.shape[1]; }
};

// A block on several streams. Each stream gains a branch's output times 2 * sigmoid(its injection logit).
struct HyperResidual final : Layer {
  struct Branch {
    HyperConnection connection;
    std::unique_ptr<Layer> layer;
  };

  std::vector<Branch> branches;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
