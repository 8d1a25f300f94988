#include "backend/ops/optimizer.h"

#include <ATen/ops/arange.h>

#include "backend/ops/dither.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/weight_cast.h"

namespace braid::ops {
namespace {

void portable_adamw(const kernels::AdamWStep& step, const Tensor& gradients, const AdamWState& state) {
  const Tensor gradient = upcast(gradients) * step.gradient_scale;
  const Tensor mean = state.first.decoded().lerp_(gradient, step.one_minus_beta1);
  const Tensor square = state.second.decoded().mul_(step.beta2).addcmul_(gradient, gradient, step.one_minus_beta2);
  const Tensor denominator = square.sqrt().mul_(step.inverse_root_bias).add_(step.epsilon);
  state.weights.mul_(step.keep).addcdiv_(mean, denominator, -step.step_size);
  if (state.first.type() == MomentType::f32) return;
  const Tensor indices = at::arange(gradient.numel(), gradient.options().dtype(at::kInt));
  const Tensor random_bits = hash_bits(indices + static_cast<int32_t>(step.dither));
  state.first.write(mean, random_bits);
  state.second.write(square, hash_bits(random_bits));
}

}  // namespace

void sum_of_squares(Context& context, const Tensor& values, const Tensor& out) {
  const Tensor parts = context.empty({kernels::kSquareParts});
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().sum_of_squares) return fused(rows(values), floats(parts), floats(out));
  out.zero_();
  for (const Tensor& chunk : values.split(portable_chunk(values))) out.add_(upcast(chunk).square().sum());
}

void adamw(Context& context, const kernels::AdamWStep& step, const Tensor& gradients, const AdamWState& state) {
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().adamw) {
    return fused(
        step, rows(gradients),
        {floats(state.weights), state.first.type(), state.first.view(), state.second.view(), rows(state.rounded)});
  }
  kernels::AdamWStep chunk_step = step;
  const int64_t chunk = portable_chunk(gradients);
  for (int64_t begin = 0; begin < gradients.numel(); begin += chunk, chunk_step.dither += chunk)
    portable_adamw(chunk_step, gradients.slice(0, begin, begin + chunk), state.slice(begin, begin + chunk));
  const WeightCast cast(context);
  if (state.rounded.defined()) cast(state.weights, state.rounded);
}

}  // namespace braid::ops
