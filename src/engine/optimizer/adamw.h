#pragma once

#include "backend/ops/optimizer.h"
#include "base/random.h"
#include "engine/parameters/param_group.h"

namespace braid::engine {

// The elements [begin, end) of a shard, where they are updated.
struct ShardSlice {
  // `part` gives the tensor for each of the group's shelves.
  ShardSlice(const ParamGroup& of, int64_t from, int64_t to, const auto& part)
      : group(&of),
        begin(from),
        end(to),
        gradients(part(of.gradients)),
        state{part(of.weights), of.first_moments.over(part), of.second_moments.over(part),
              of.rounded ? part(of.rounded) : Tensor()} {}

  const ParamGroup* group;
  int64_t begin;
  int64_t end;
  Tensor gradients;
  ops::AdamWState state;
};

// One update of torch's AdamW, after its clip_grad_norm_.
struct AdamW {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double max_norm = 0;      // 0 for no clipping
  int64_t number = 1;       // counts the updates made, this one included
  double loss_scale = 1;    // what the gradients have been multiplied by
  RandomKey dither{0};      // this update's, for moments narrower than fp32
  bool decays_all = false;  // norms and biases too

  // `norm` is that of all the model's gradients without their scale, and finite.
  void update(ops::Context& context, const ShardSlice& slice, double norm) const;
};

}  // namespace braid::engine
