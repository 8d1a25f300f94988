#pragma once

#include "backend/ops/scan.h"
#include "model/layers/depthwise_conv.h"
#include "model/layers/head_exchange.h"
#include "model/layers/mixer.h"
#include "model/specs/layer_specs.h"

namespace braid::nn {

// What the gated delta layer and Mamba-2 share: q, k and v go through a convolution and then a scan. In generation it
// keeps the convolution's last inputs and the scan's state, whose size does not grow with the sequence.
class ScanMixer : public Mixer {
 public:
  MixerSpec spec() const override;

  model::ScanSizes sizes;
  DepthwiseConv conv;
  Param step_bias;  // dt_bias
  Param log_rates;  // A_log
  Param skip;       // Mamba-2's D: each head's output gains its v times this

 protected:
  // The parts of a layer's input projection, or of its gradient, each as [tokens, width].
  struct Projected {
    Tensor q;
    Tensor k;
    Tensor v;
    Tensor step_logits;
    Tensor strength_logits;  // only under the delta rule
  };

  explicit ScanMixer(ScanRule rule) : rule_(rule) {}

  // Returns [tokens, value heads x value size]. Backward must get the same `projected`, and overwrites `gradients`.
  Tensor mix(const Pass& pass, const Projected& projected) const;
  void mix_backward(const Pass& pass, const Projected& projected, const Tensor& out_gradient,
                    const Projected& gradients) const;

 private:
  // Where a run's q, k and v start among the convolution's channels.
  struct Channels {
    int64_t q;
    int64_t k;
    int64_t v;
  };
  struct WeightGradients {
    ops::Conv conv;
    Tensor skip;
  };

  Tensor new_cache(ops::Context& context, const CacheCapacity& capacity) const override;
  ops::ScanTensors as_heads(const Projected& projected, ops::ScanTensors gates) const;
  ops::StepSizeInputs step_inputs(const Pass& pass, const Projected& projected) const;
  ops::ScanSettings settings(const Pass& pass) const;
  Channels channels_of(const HeadRun& run) const;

  // These take all the batch's tokens of one run of heads.
  ops::ScanTensors convolve(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs,
                            const Tensor& states) const;
  ops::ScanTensors normalise(const Pass& pass, ops::ScanTensors convolved) const;
  Tensor scan_run(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs) const;
  ops::ScanTensors scan_run_backward(const Pass& pass, const HeadRun& run, const ops::ScanTensors& inputs,
                                     const Tensor& out_gradient, ops::ScanTensors gradients,
                                     const WeightGradients& sums) const;

  Tensor mix_over_ranks(const Pass& pass, const ops::ScanTensors& inputs) const;
  ops::ScanTensors mix_over_ranks_backward(const Pass& pass, const Tensor& out_gradient, ops::ScanTensors gradients,
                                           const WeightGradients& sums) const;

  ScanRule rule_;
};

}  // namespace braid::nn
