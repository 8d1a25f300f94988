#pragma once

#include "state/param_store.h"

namespace braid {

// One update of torch's AdamW, after its clip_grad_norm_.
struct AdamW {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double max_norm = 0;    // 0 for no clipping
  int64_t number = 1;     // counts the updates made, this one included
  double loss_scale = 1;  // what the gradients have been multiplied by
  RandomKey dither{0};    // this update's, for moments narrower than fp32

  // Of this rank's shard. `norm` is that of all the model's gradients without their scale, and finite.
  void update(ops::Context& context, const ParamGroup& group, double norm) const;
};

}  // namespace braid
