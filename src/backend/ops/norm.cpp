#include "backend/ops/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "backend/ops/kernel_views.h"
#include "backend/ops/rows.h"

namespace braid::ops {
namespace {

Tensor inverse_rms(const Tensor& x, double epsilon) {
  return (x.square().mean(-1, true) + epsilon).rsqrt();
}

Tensor portable_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return x * inverse_rms(x, epsilon) * weight;
}

Tensor portable_norm_backward(const Tensor& gradient, const Tensor& x, const Tensor& weight, double epsilon,
                              const Tensor& partials) {
  const Tensor scale = inverse_rms(x, epsilon);
  const Tensor unit = x * scale;
  if (partials.defined()) partials.copy_((gradient * unit).flatten(0, -2).sum(0));
  const Tensor weighted = gradient * weight;
  return (weighted - unit * (weighted * unit).mean(-1, true)) * scale;
}

Tensor portable_rotate(const Tensor& x, const Tensor& cos_sin, double direction) {
  const std::vector<Tensor> halves = x.chunk(2, -1);
  const std::vector<Tensor> parts = cos_sin.unsqueeze(1).chunk(2, -1);
  const Tensor& cosines = parts[0];
  const Tensor sines = parts[1] * direction;
  return at::cat({halves[0] * cosines - halves[1] * sines, halves[1] * cosines + halves[0] * sines}, -1);
}

// Allocates the partial sums of a norm weight's gradient, a row for each. Undefined if that gradient is not needed.
Tensor partial_sums(Context& context, bool fused, const Tensor& gradient, const Destination& weight_gradient) {
  if (!weight_gradient) return {};
  const int64_t size = gradient.size(-1);
  return context.zeros({fused ? context.kernel_set().partial_rows(gradient.numel() / size, size) : 1, size});
}

kernels::NormWeight view(const Tensor& values, double epsilon) {
  return {rows(values), static_cast<float>(epsilon)};
}

}  // namespace

Tensor rms_norm(Context& context, const Tensor& x, const NormWeight& weight, const Tensor& branch) {
  Tensor out = context.activations(x.sizes());
  const Tensor values = converted(context, weight.values, context.precision());
  if (context.kernel_set().rms_norm == nullptr) count_temporaries(context, x, 2);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().rms_norm) {
    fused(rows(x), rows(branch), view(values, weight.epsilon), rows(out));
  } else {
    if (branch.defined()) branch.add_(x);
    out.copy_(portable_norm(wide(branch.defined() ? branch : x), values, weight.epsilon));
  }
  return out;
}

void rms_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const NormWeight& weight,
                       const Destination& weight_gradient, const Tensor& residual) {
  const Tensor values = converted(context, weight.values, context.precision());
  auto* fused = context.kernel_set().rms_norm_backward;
  const Tensor partials = partial_sums(context, fused != nullptr, gradient, weight_gradient);
  if (fused == nullptr) count_temporaries(context, gradient, 5);
  if (!context.dry() && fused != nullptr) {
    fused(rows(gradient), rows(x), view(values, weight.epsilon), rows(residual), matrix(partials));
  } else if (!context.dry()) {
    const Tensor own = portable_norm_backward(wide(gradient), wide(x), values, weight.epsilon, partials);
    gradient.copy_(residual.defined() ? own + residual : own);
  }
  if (weight_gradient) sum_rows(context, partials, weight_gradient);
}

Tensor rope_cos_sin(Context& context, const RopeFrequencies& frequencies, const Tensor& positions) {
  const Tensor inverse_frequencies = context.upload(frequencies.radians_per_token);
  const Tensor cos_sin = context.empty({positions.size(0), 2, inverse_frequencies.size(0)});
  if (!context.dry()) {
    // Computed in fp32, as in the models' training: at long positions its rounding is part of what they learnt.
    cos_sin.copy_(positions.view({-1, 1, 1})).mul_(inverse_frequencies);
    cos_sin.select(1, 0).cos_();
    cos_sin.select(1, 1).sin_();
    cos_sin.mul_(frequencies.amplitude);
  }
  return cos_sin.flatten(1);
}

Tensor rope(Context& context, const Tensor& x, const Tensor& cos_sin, const NormWeight& weight) {
  const Tensor values = converted(context, weight.values, context.precision());
  Tensor out = values.defined() ? context.activations(x.sizes()) : x;
  if (context.kernel_set().rope == nullptr) count_temporaries(context, x, 3);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().rope) {
    fused(heads(x), view(values, weight.epsilon), matrix(cos_sin), heads(out));
  } else {
    out.copy_(portable_rotate(values.defined() ? portable_norm(wide(x), values, weight.epsilon) : wide(x), cos_sin, 1));
  }
  return out;
}

void rope_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& cos_sin,
                   const NormWeight& weight, const Destination& weight_gradient) {
  const Tensor values = converted(context, weight.values, context.precision());
  auto* fused = context.kernel_set().rope_backward;
  const Tensor partials = partial_sums(context, fused != nullptr, gradient, weight_gradient);
  if (fused == nullptr) count_temporaries(context, gradient, values.defined() ? 6 : 2);
  if (!context.dry() && fused != nullptr) {
    fused(heads(gradient), heads(x), view(values, weight.epsilon), matrix(cos_sin), matrix(partials));
  } else if (!context.dry()) {
    const Tensor unrotated = portable_rotate(wide(gradient), cos_sin, -1);
    gradient.copy_(values.defined() ? portable_norm_backward(unrotated, wide(x), values, weight.epsilon, partials)
                                    : unrotated);
  }
  if (weight_gradient) sum_rows(context, partials, weight_gradient);
}

}  // namespace braid::ops
