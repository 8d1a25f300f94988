#pragma once

#include "model/layers/depthwise_conv.h"
#include "model/layers/linear.h"
#include "model/layers/mixer.h"

namespace braid::nn {

// LFM's gated short convolution: out(C * conv(B * x)), where one projection gives B, C and x.
class ShortConv final : public Mixer {
 public:
  MixerSpec spec() const override;
  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  Linear in_projection;
  DepthwiseConv conv;
  Linear out_projection;

 private:
  Tensor new_cache(ops::Context& context, const CacheCapacity& capacity) const override;

  // These take and return this rank's tokens. Under sequence parallelism, each channel is treated as a head.
  Tensor mix(const Pass& pass, const Tensor& x) const;
  Tensor mix_backward(const Pass& pass, const Tensor& gradient) const;
};

}  // namespace braid::nn
