#include "backend/ops/scan.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/sum.h>

#include "backend/ops/kernel_views.h"
#include "backend/ops/portable_scan.h"
#include "backend/ops/rows.h"

namespace braid::ops {
namespace {

kernels::ScanProblem scan_problem(const ScanTensors& inputs, const ScanSettings& settings, const RecurrentSpans& spans,
                                  const Tensor& cached_states) {
  return {.rule = settings.rule,
          .q = heads(inputs.q),
          .k = heads(inputs.k),
          .v = heads(inputs.v),
          .log_decays = matrix(inputs.log_decays),
          .strengths = matrix(inputs.strengths),
          .scale = static_cast<float>(settings.scale),
          .spans = spans.on_host,
          .spans_on_device = spans.device_data(),
          .states = states(cached_states)};
}

// Counts the products with the state that the recurrence itself needs. The chunked form does about a third more.
int64_t scan_flops(const ScanTensors& inputs, ScanRule rule) {
  return (rule == ScanRule::delta ? 6 : 4) * inputs.v.numel() * inputs.k.size(2);
}

// Sums the gradients that the value heads give their key head.
Tensor summed_by_key_head(Context& context, const Tensor& by_value_head, int64_t key_heads) {
  if (by_value_head.size(1) == key_heads) return by_value_head;
  Tensor sums = context.empty({by_value_head.size(0), key_heads, by_value_head.size(2)});
  if (!context.dry()) at::sum_out(sums, by_value_head.unflatten(1, {key_heads, by_value_head.size(1) / key_heads}), 2);
  return converted(context, sums, context.precision());
}

}  // namespace

Tensor scan(Context& context, const ScanTensors& inputs, const ScanSettings& settings, const Tensor& cached_states) {
  Tensor out = context.activations(inputs.v.sizes());
  context.op_cost().flops += scan_flops(inputs, settings.rule);
  if (auto* fused = context.kernel_set().scan) {
    const RecurrentSpans spans = settings.spans.uploaded(context);
    const kernels::ScanProblem problem = scan_problem(inputs, settings, spans, cached_states);
    const Tensor workspace = context.empty({context.kernel_set().scan_workspace(problem, false)});
    if (!context.dry()) fused(problem, heads(out), std::span(floats(workspace), workspace.numel()));
  } else {
    context.count_workspace(portable_scan_bytes(inputs, 0));
    if (!context.dry()) portable_scan(inputs, settings, cached_states, out);
  }
  return out;
}

ScanTensors scan_backward(Context& context, const ScanTensors& inputs, const ScanSettings& settings,
                          const Tensor& out_gradient) {
  const int64_t key_heads = inputs.k.size(1);
  const std::array by_value_head{inputs.v.size(0), inputs.v.size(1), inputs.k.size(2)};
  const at::ScalarType key_type = inputs.v.size(1) == key_heads ? inputs.k.scalar_type() : at::kFloat;
  ScanTensors gradients{.q = context.empty(by_value_head, key_type),
                        .k = context.empty(by_value_head, key_type),
                        .v = context.activations(inputs.v.sizes()),
                        .log_decays = context.empty(inputs.log_decays.sizes()),
                        .strengths = context.empty(inputs.strengths.sizes())};
  context.op_cost().flops += 2 * scan_flops(inputs, settings.rule);
  if (auto* fused = context.kernel_set().scan_backward) {
    const RecurrentSpans spans = settings.spans.uploaded(context);
    const kernels::ScanProblem problem = scan_problem(inputs, settings, spans, {});
    const Tensor workspace = context.empty({context.kernel_set().scan_workspace(problem, true)});
    if (!context.dry()) {
      fused(problem,
            {heads(out_gradient), heads(gradients.q), heads(gradients.k), heads(gradients.v),
             matrix(gradients.log_decays), matrix(gradients.strengths)},
            std::span(floats(workspace), workspace.numel()));
    }
  } else {
    context.count_workspace(portable_scan_bytes(inputs, kernels::longest_sequence(settings.spans.on_host)));
    if (!context.dry()) portable_scan_backward(inputs, settings, out_gradient, gradients);
  }
  gradients.q = summed_by_key_head(context, gradients.q, key_heads);
  gradients.k = summed_by_key_head(context, gradients.k, key_heads);
  return gradients;
}

// These have one number for each token and head, which is too little work for a fused kernel.
ScanTensors scan_gates(Context& context, const StepSizeInputs& inputs) {
  ScanTensors gates{.log_decays = context.empty(inputs.step_logits.sizes()),
                    .strengths = context.empty(inputs.step_logits.sizes())};
  count_temporaries(context, inputs.step_logits, 2);
  if (context.dry()) return gates;
  const Tensor steps = at::softplus(upcast(inputs.step_logits) + inputs.bias);
  gates.log_decays.copy_(steps).mul_(upcast(inputs.log_rates).exp().neg_());
  gates.strengths.copy_(inputs.strength_logits.defined() ? upcast(inputs.strength_logits).sigmoid() : steps);
  return gates;
}

void scan_gates_backward(Context& context, const StepSizeInputs& inputs, const ScanTensors& gate_gradients,
                         const StepSizeInputs& gradients) {
  count_temporaries(context, inputs.step_logits, 4);
  if (context.dry()) return;
  const Tensor shifted = upcast(inputs.step_logits) + inputs.bias;
  const Tensor of_steps = gate_gradients.log_decays * upcast(inputs.log_rates).exp().neg_();
  if (gradients.log_rates.defined()) gradients.log_rates.add_((of_steps * at::softplus(shifted)).sum(0));
  if (inputs.strength_logits.defined()) {
    const Tensor strengths = upcast(inputs.strength_logits).sigmoid();
    gradients.strength_logits.copy_(at::sigmoid_backward(gate_gradients.strengths, strengths));
  } else {
    of_steps.add_(gate_gradients.strengths);
  }
  const Tensor of_logits = of_steps.mul_(shifted.sigmoid());
  gradients.step_logits.copy_(of_logits);
  if (gradients.bias.defined()) gradients.bias.add_(of_logits.sum(0));
}

void add_scaled_heads(Context& context, const Tensor& x, const Tensor& weights, const Tensor& out) {
  if (x.scalar_type() != at::kFloat) count_temporaries(context, x, 2);
  if (!context.dry()) out.addcmul_(x, weights.unsqueeze(1));
}

void add_head_products(Context& context, const Tensor& a, const Tensor& b, const Tensor& sums) {
  count_temporaries(context, a, a.scalar_type() == at::kFloat ? 1 : 2);
  if (!context.dry()) sums.add_((upcast(a) * b).sum(at::IntArrayRef{0, 2}));
}

}  // namespace braid::ops
