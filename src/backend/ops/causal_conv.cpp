#include "backend/ops/causal_conv.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "backend/ops/kernel_views.h"
#include "backend/ops/rows.h"

namespace braid::ops {
namespace {

// A convolution's inputs, with its weights in fp32 and a row for each tap.
struct ConvCall {
  ConvCall(Context& context, const Tensor& input, const Conv& conv, const RecurrentSpans& all, const Tensor& cached)
      : x(input),
        taps(context.empty({conv.weight.size(1), conv.weight.size(0)})),
        bias(converted(context, conv.bias, DType::f32)),
        applies_silu(conv.applies_silu),
        spans(all.uploaded(context)),
        cached_states(cached),
        earlier(taps.size(0) - 1) {
    copy(context, conv.weight.t(), taps);
  }

  kernels::ConvProblem problem() const {
    return {rows(x),       matrix(taps),        floats(bias),         applies_silu,
            spans.on_host, spans.device_data(), states(cached_states)};
  }

  // Returns the tokens of `all` that the span's first taps reach in its prefix.
  Tensor end_of_prefix(const Tensor& all, const RecurrentSpan& span) const {
    const RecurrentSpan& prefix = spans.on_host[span.prefix];
    const int64_t count = std::min(earlier, prefix.tokens);
    return all.narrow(0, prefix.begin + prefix.tokens - count, count);
  }

  // Returns the span's inputs in fp32, after the taps - 1 that come before it.
  Tensor padded(const RecurrentSpan& span) const {
    Tensor inputs = taps.new_zeros({earlier + span.tokens, x.size(1)});
    inputs.narrow(0, earlier, span.tokens).copy_(x.narrow(0, span.begin, span.tokens));
    if (span.state_from >= 0) inputs.narrow(0, 0, earlier).copy_(cached_states[span.state_from]);
    if (span.prefix >= 0) {
      const Tensor before = end_of_prefix(x, span);
      inputs.narrow(0, earlier - before.size(0), before.size(0)).copy_(before);
    }
    return inputs;
  }

  Tensor before_activation(const Tensor& inputs) const {
    const int64_t tokens = inputs.size(0) - earlier;
    Tensor sums = inputs.narrow(0, 0, tokens) * taps[0];
    for (int64_t tap = 1; tap <= earlier; ++tap) sums.addcmul_(inputs.narrow(0, tap, tokens), taps[tap]);
    return bias.defined() ? sums.add_(bias) : sums;
  }

  void forward(const RecurrentSpan& span, const Tensor& out) const {
    const Tensor inputs = padded(span);
    Tensor sums = before_activation(inputs);
    out.narrow(0, span.begin, span.tokens).copy_(applies_silu ? at::silu_(sums) : sums);
    if (span.state_to >= 0) cached_states[span.state_to].copy_(inputs.narrow(0, span.tokens, earlier));
  }

  void backward(const RecurrentSpan& span, const Tensor& gradient, const Tensor& x_gradient, const Tensor& sums) const {
    const Tensor inputs = padded(span);
    Tensor passed = upcast(gradient.narrow(0, span.begin, span.tokens));
    if (applies_silu) passed = at::silu_backward(passed, before_activation(inputs));
    if (sums.defined()) {
      for (int64_t tap = 0; tap <= earlier; ++tap) sums[tap].add_((passed * inputs.narrow(0, tap, span.tokens)).sum(0));
      sums[earlier + 1].add_(passed.sum(0));
    }
    const Tensor& of_inputs = inputs.zero_();
    for (int64_t tap = 0; tap <= earlier; ++tap) of_inputs.narrow(0, tap, span.tokens).addcmul_(passed, taps[tap]);
    x_gradient.narrow(0, span.begin, span.tokens).copy_(of_inputs.narrow(0, earlier, span.tokens));
    if (span.prefix < 0) return;
    const Tensor before = end_of_prefix(x_gradient, span);
    before.add_(of_inputs.narrow(0, earlier - before.size(0), before.size(0)));
  }

  Tensor x;
  Tensor taps;
  Tensor bias;
  bool applies_silu;
  RecurrentSpans spans;
  Tensor cached_states;
  int64_t earlier;
};

}  // namespace

Tensor causal_conv(Context& context, const Tensor& x, const Conv& conv, const RecurrentSpans& spans,
                   const Tensor& cached_states) {
  Tensor out = context.activations(x.sizes());
  const ConvCall call(context, x, conv, spans, cached_states);
  auto* fused = context.kernel_set().causal_conv;
  if (fused == nullptr) count_temporaries(context, x, 2);
  if (context.dry()) return out;
  if (fused != nullptr) {
    fused(call.problem(), rows(out));
  } else {
    for (const RecurrentSpan& span : spans.on_host) call.forward(span, out);
  }
  return out;
}

void causal_conv_backward(Context& context, const Tensor& gradient, const Tensor& x, const Conv& conv,
                          const RecurrentSpans& spans, const Tensor& x_gradient, const Conv& weight_gradients) {
  const ConvCall call(context, x, conv, spans, {});
  const int64_t taps = conv.weight.size(1);
  const int64_t summed = (taps + 1) * x.size(1);
  auto* fused = context.kernel_set().causal_conv_backward;
  Tensor partials;
  if (weight_gradients.weight.defined())
    partials = context.zeros({fused != nullptr ? context.kernel_set().partial_rows(x.size(0), summed) : 1, summed});
  if (fused == nullptr) count_temporaries(context, x, 3);
  if (context.dry()) return;
  const auto by_tap = [&](const Tensor& sums) { return sums.defined() ? sums.view({taps + 1, x.size(1)}) : sums; };
  if (fused != nullptr) {
    fused(call.problem(), rows(gradient), rows(x_gradient), matrix(partials));
  } else {
    for (const RecurrentSpan& span : spans.on_host) call.backward(span, gradient, x_gradient, by_tap(partials));
  }
  if (!partials.defined()) return;
  const Tensor sums = by_tap(partials.sum(0));
  weight_gradients.weight.add_(sums.narrow(0, 0, taps).t());
  if (weight_gradients.bias.defined()) weight_gradients.bias.add_(sums[taps]);
}

}  // namespace braid::ops
