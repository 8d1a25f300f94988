#pragma once

#include "model/layers/grouped_norm.h"
#include "model/layers/linear.h"
#include "model/layers/scan_mixer.h"

namespace braid::nn {

// Mamba-2. Its C, B and x are the scan's q, k and v, and its groups are the key heads. The scan's output is gated by
// SiLU(z), and then normalised by group.
class Mamba2 final : public ScanMixer {
 public:
  Mamba2() : ScanMixer(ScanRule::additive) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  Linear in_projection;  // gives z, x, B, C and the step logits
  GroupedNorm norm;
  Linear out_projection;

 private:
  // Returns the parts that the scan takes, and z.
  std::pair<Projected, Tensor> split(const Tensor& projected) const;
};

}  // namespace braid::nn
