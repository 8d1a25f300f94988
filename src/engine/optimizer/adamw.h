#pragma once

#include "backend/ops/optimizer.h"
#include "base/random.h"
#include "engine/parameters/param_group.h"

namespace braid::engine {

// The elements [begin, end) of a shard, as tensors in the memory where the optimizer runs.
struct ShardSlice {
  // `part` maps each of the group's offload buffers to the tensor for this slice.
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

// One step of torch's AdamW, preceded by clip_grad_norm_.
struct AdamW {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double max_norm = 0;      // 0 for no clipping
  int64_t number = 1;       // the optimizer step, counted from 1
  double loss_scale = 1;    // the factor that the gradients have been multiplied by
  RandomKey dither{0};      // this step's key for stochastic rounding of moments below fp32
  bool decays_all = false;  // apply weight decay to norms and biases too

  // `norm` is the global gradient norm without the loss scale. It must be finite.
  void update(ops::Context& context, const ShardSlice& slice, double norm) const;
};

}  // namespace braid::engine
