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

Tensor portable_norm(const Tensor& x, const NormWeight& weight) {
  return x * inverse_rms(x, weight.epsilon) * (upcast(weight.values) + weight.offset);
}

Tensor portable_norm_backward(const Tensor& gradient, const Tensor& x, const NormWeight& weight,
                              const Tensor& partials) {
  const Tensor scale = inverse_rms(x, weight.epsilon);
  const Tensor unit = x * scale;
  if (partials.defined()) partials.copy_((gradient * unit).flatten(0, -2).sum(0));
  const Tensor weighted = gradient * (upcast(weight.values) + weight.offset);
  return (weighted - unit * (weighted * unit).mean(-1, true)) * scale;
}

Tensor portable_rotate(const Tensor& x, const Tensor& cos_sin, double direction) {
  const std::vector<Tensor> halves = x.slice(-1, 0, cos_sin.size(1)).chunk(2, -1);
  const Tensor unrotated = x.slice(-1, cos_sin.size(1));
  const std::vector<Tensor> parts = cos_sin.unsqueeze(1).chunk(2, -1);
  const Tensor& cosines = parts[0];
  const Tensor sines = parts[1] * direction;
  return at::cat({halves[0] * cosines - halves[1] * sines, halves[1] * cosines + halves[0] * sines, unrotated}, -1);
}

// Allocates the rows of partial sums for the gradient of a norm's weight.
Tensor partial_sums(Context& context, bool fused, int64_t vectors, int64_t size) {
  return context.zeros({fused ? context.kernel_set().partial_rows(vectors, size) : 1, size});
}

NormWeight in_precision(Context& context, NormWeight weight) {
  weight.values = converted(context, weight.values, context.precision());
  return weight;
}

kernels::NormWeight view(const NormWeight& weight) {
  return {rows(weight.values), static_cast<float>(weight.epsilon), static_cast<float>(weight.offset)};
}

HeadNorms in_precision(Context& context, HeadNorms norms) {
  for (NormWeight& weight : norms.weights) weight = in_precision(context, weight);
  return norms;
}

kernels::HeadNorms view(const HeadNorms& norms) {
  return {view(norms.weights[0]), view(norms.weights[1]), norms.query_heads};
}

// Returns the queries for part 0, and the keys for part 1.
Tensor heads_of(const HeadNorms& norms, size_t part, const Tensor& x) {
  return part == 0 ? x.slice(1, 0, norms.query_heads) : x.slice(1, norms.query_heads);
}

// Returns [1, pairs], or for LongRoPE, [tokens, 1, pairs].
Tensor frequencies_of_tokens(Context& context, const RopeFrequencies& frequencies,
                             const std::vector<int64_t>& sequence_lengths) {
  if (!frequencies.depends_on_length()) return context.upload(frequencies.radians_per_token).unsqueeze(0);
  std::vector<float> all;
  for (const int64_t length : sequence_lengths) {
    const bool is_long = length > frequencies.long_after;
    const std::vector<float>& own = is_long ? frequencies.long_radians_per_token : frequencies.radians_per_token;
    all.insert(all.end(), own.begin(), own.end());
  }
  return context.upload(all).view({std::ssize(sequence_lengths), 1, frequencies.rotated_size() / 2});
}

}  // namespace

Tensor rms_norm(Context& context, const Tensor& x, const NormWeight& stored, const Tensor& branch, Fp8Copy* copy) {
  Tensor out = context.activations(x.sizes());
  const NormWeight weight = in_precision(context, stored);
  if (auto* fused = context.kernel_set().rms_norm_to_fp8; fused != nullptr && copy != nullptr) {
    const kernels::Fp8Rows codes = copy->start(context, out);
    if (!context.dry()) fused(rows(x), rows(branch), view(weight), rows(out), codes);
    return out;
  }
  if (context.kernel_set().rms_norm == nullptr) count_temporaries(context, x, 2);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().rms_norm) {
    fused(rows(x), rows(branch), view(weight), rows(out));
  } else {
    if (branch.defined()) branch.add_(x);
    out.copy_(portable_norm(upcast(branch.defined() ? branch : x), weight));
  }
  return out;
}

void rms_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const NormWeight& stored,
                       const Destination& weight_gradient, const Tensor& residual) {
  const NormWeight weight = in_precision(context, stored);
  auto* fused = context.kernel_set().rms_norm_backward;
  const Tensor partials =
      weight_gradient ? partial_sums(context, fused != nullptr, gradient.size(0), gradient.size(1)) : Tensor();
  if (fused == nullptr) count_temporaries(context, gradient, 5);
  if (!context.dry() && fused != nullptr) {
    fused(rows(gradient), rows(x), view(weight), rows(residual), matrix(partials));
  } else if (!context.dry()) {
    const Tensor own = portable_norm_backward(upcast(gradient), upcast(x), weight, partials);
    gradient.copy_(residual.defined() ? own + residual : own);
  }
  if (weight_gradient) sum_rows(context, partials, weight_gradient);
}

Tensor rope_cos_sin(Context& context, const RopeFrequencies& frequencies, const std::vector<int64_t>& positions,
                    const std::vector<int64_t>& sequence_lengths) {
  const Tensor on_device = context.upload(positions).view({-1, frequencies.axes.empty() ? 1 : 3});
  const Tensor by_frequency =
      frequencies.axes.empty() ? on_device : gather_columns(context, on_device, context.upload(frequencies.axes));
  const Tensor inverse_frequencies = frequencies_of_tokens(context, frequencies, sequence_lengths);
  const Tensor cos_sin = context.empty({on_device.size(0), 2, inverse_frequencies.size(-1)});
  if (!context.dry()) {
    // Computed in fp32, as in the models' training: at long positions its rounding is part of what they learnt.
    cos_sin.copy_(by_frequency.unsqueeze(1)).mul_(inverse_frequencies);
    cos_sin.select(1, 0).cos_();
    cos_sin.select(1, 1).sin_();
    cos_sin.mul_(frequencies.amplitude);
    if (frequencies.growth != 0) {
      const Tensor periods = upcast(on_device.select(1, 0).floor_divide(frequencies.growth_period));
      cos_sin.mul_(periods.log1p().mul_(frequencies.growth).add_(1).view({-1, 1, 1}));
    }
  }
  return cos_sin.flatten(1);
}

Tensor rope(Context& context, const Tensor& x, const Tensor& cos_sin, const HeadNorms& stored) {
  const HeadNorms norms = in_precision(context, stored);
  expect(!norms || cos_sin.size(1) == x.size(2), "a norm is fused only with RoPE on the whole head");
  Tensor out = norms ? context.activations(x.sizes()) : x;
  if (context.kernel_set().rope == nullptr) count_temporaries(context, x, 3);
  if (context.dry()) return out;
  if (auto* fused = context.kernel_set().rope) {
    fused(heads(x), view(norms), matrix(cos_sin), heads(out));
  } else if (!norms) {
    out.copy_(portable_rotate(upcast(x), cos_sin, 1));
  } else {
    for (size_t part = 0; part < 2; ++part) {
      const Tensor normed = portable_norm(upcast(heads_of(norms, part, x)), norms.weights[part]);
      heads_of(norms, part, out).copy_(portable_rotate(normed, cos_sin, 1));
    }
  }
  return out;
}

void rope_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& cos_sin,
                   const HeadNorms& stored, const std::array<Destination, 2>& weight_gradients) {
  const HeadNorms norms = in_precision(context, stored);
  auto* fused = context.kernel_set().rope_backward;
  const int64_t size = gradient.size(2);
  const Tensor partials = weight_gradients[0] || weight_gradients[1]
                              ? partial_sums(context, fused != nullptr, gradient.numel() / size, 2 * size)
                              : Tensor();
  const auto partials_of = [&](int64_t part) {
    return partials.defined() ? partials.narrow(1, part * size, size) : Tensor();
  };
  if (fused == nullptr) count_temporaries(context, gradient, norms ? 6 : 2);
  if (!context.dry() && fused != nullptr) {
    fused(heads(gradient), heads(x), view(norms), matrix(cos_sin), matrix(partials));
  } else if (!context.dry() && !norms) {
    gradient.copy_(portable_rotate(upcast(gradient), cos_sin, -1));
  } else if (!context.dry()) {
    for (size_t part = 0; part < 2; ++part) {
      const Tensor own = heads_of(norms, part, gradient);
      own.copy_(portable_norm_backward(portable_rotate(upcast(own), cos_sin, -1), upcast(heads_of(norms, part, x)),
                                       norms.weights[part], partials_of(part)));
    }
  }
  for (size_t part = 0; part < 2; ++part) {
    if (weight_gradients[part]) sum_rows(context, partials_of(part), weight_gradients[part]);
  }
}

}  // namespace braid::ops
