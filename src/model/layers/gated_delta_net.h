#pragma once

#include "model/layers/linear.h"
#include "model/layers/rms_norm.h"
#include "model/layers/scan_mixer.h"

namespace braid::nn {

// Qwen3.5's linear attention. The scan's output is normalised by head, and then gated by z.
class GatedDeltaNet final : public ScanMixer {
 public:
  GatedDeltaNet() : ScanMixer(ScanRule::delta) {}

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

  Linear in_projection;  // gives q, k, v, z, the strength logits and the step logits
  // Whether the first four of those come for one key head after another, and then the last two, as in Qwen3-Next.
  bool is_grouped_by_key_head = false;
  RmsNorm norm;
  Gate output_gate = Gate::silu;
  Linear out_projection;

 private:
  std::array<int64_t, 6> widths() const;
  // Returns the parts that the scan takes, and z.
  std::pair<Projected, Tensor> split(const Tensor& projected) const;
  // Copies from the grouped order of the columns to the plain one, or back.
  Tensor reordered(const Pass& pass, const Tensor& from, bool to_plain) const;
  Tensor by_head(const Tensor& values) const {
    return values.view({values.size(0) * sizes.value_heads, sizes.value_size});
  }
  Tensor normalised(const Pass& pass, const Tensor& mixed) const;
};

}  // namespace braid::nn
