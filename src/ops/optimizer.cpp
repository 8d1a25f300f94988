#include "ops/optimizer.h"

#include <ATen/TensorOperators.h>

#include "kernels/cpu/kernels.h"
#include "ops/kernel_views.h"

namespace braid::ops {
namespace {

// Bounds the portable forms' temporaries.
constexpr int64_t kChunk = 1 << 22;

}  // namespace

void sum_of_squares(Context& context, const Tensor& values, const Tensor& out) {
  if (context.dry()) return;
  if (context.fused_cpu()) {
    *floats(out) = static_cast<float>(kernels::cpu::sum_of_squares(rows(values)));
  } else {
    out.zero_();
    for (const Tensor& chunk : values.split(kChunk)) out.add_(wide(chunk).square().sum());
  }
}

void adamw(Context& context, const kernels::AdamWStep& step, const Tensor& weights, const Tensor& gradients,
           const Tensor& first_moments, const Tensor& second_moments) {
  if (context.dry()) return;
  if (context.fused_cpu()) {
    return kernels::cpu::adamw(step, rows(gradients), floats(weights), floats(first_moments), floats(second_moments));
  }
  for (int64_t begin = 0; begin < weights.numel(); begin += kChunk) {
    const auto chunk = [&](const Tensor& flat) { return flat.slice(0, begin, begin + kChunk); };
    const Tensor gradient = wide(chunk(gradients)) * step.gradient_scale;
    const Tensor mean = chunk(first_moments).lerp_(gradient, step.one_minus_beta1);
    const Tensor square = chunk(second_moments).mul_(step.beta2).addcmul_(gradient, gradient, step.one_minus_beta2);
    const Tensor spread = square.sqrt().mul_(step.inverse_root_bias).add_(step.epsilon);
    chunk(weights).mul_(step.keep).addcdiv_(mean, spread, -step.step_size);
  }
}

}  // namespace braid::ops
