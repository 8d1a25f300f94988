#include "model/layers/linear.h"

#include "backend/ops/dropout.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"

namespace braid::nn {
namespace {

Tensor adapter_columns(const Linear::Adapter& adapter, const Tensor& low_rank) {
  return low_rank.narrow(1, adapter.first_rank, adapter.lora_b.shape[1]);
}

}  // namespace

Tensor Linear::forward(const Pass& pass, const Tensor& x) const {
  Tensor y = forward_without_saving_input(pass, x);
  pass.saved.push(kSavedInput, is_trainable() ? x : Tensor());
  return y;
}

Tensor Linear::backward(const Pass& pass, const Tensor& gradient) const {
  return backward_given_input(pass, gradient, pass.saved.pop(kSavedInput));
}

bool Linear::is_trainable() const {
  return lora_a || std::ranges::any_of(fused_weights,
                                       [](const FusedWeight& fused_weight) { return fused_weight.weight.trainable; });
}

Linear Linear::narrowed(int64_t first, int64_t count) const {
  Linear part = *this;
  part.outputs = count;
  for (Param* param : {&part.fused_weights[0].weight, &part.fused_weights[0].bias})
    *param = param->narrowed(first, count);
  for (Adapter& adapter : part.adapters) {
    for (Param* param : {&adapter.lora_b, &adapter.magnitude}) *param = param->narrowed(first, count);
  }
  return part;
}

Tensor Linear::forward_without_saving_input(const Pass& pass, const Tensor& x) const {
  Tensor y = is_dora() ? dora_forward(pass, x) : project(pass, x);
  served_forward(pass, x, y);
  for (const FusedWeight& fused_weight : fused_weights) {
    if (fused_weight.bias && !pass.only_saves)
      ops::add(pass.context, fused_weight.outputs_in(y), pass.params.weight(fused_weight.bias));
  }
  return y;
}

Tensor Linear::backward_given_input(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  for (const FusedWeight& fused_weight : fused_weights) {
    if (const auto bias = pass.params.gradient(fused_weight.bias))
      ops::sum_rows(pass.context, fused_weight.outputs_in(gradient), bias);
  }
  return is_dora() ? dora_backward(pass, gradient, x) : project_backward(pass, gradient, x);
}

Tensor Linear::project(const Pass& pass, const Tensor& x) const {
  Tensor y =
      pass.context.empty({x.size(0), outputs}, ops::scalar_type(in_fp32 ? DType::f32 : pass.context.precision()));
  const bool adapted = adapters_go_first(pass);
  if (adapted) adapters_forward(pass, x, {y});
  if (!pass.only_saves) fused_weights_forward(pass, x, {y, adapted});
  if (lora_a && !adapted) adapters_forward(pass, x, {y, true});
  return y;
}

Tensor Linear::project_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  Tensor x_gradient = pass.context.activations({gradient.size(0), fused_weights[0].weight.shape[1]});
  const bool adapted = adapters_go_first(pass) && !uses_dropout(pass);
  if (adapted) adapters_backward(pass, gradient, x, {x_gradient});
  fused_weights_backward(pass, gradient, x, {x_gradient, adapted});
  if (lora_a && !adapted) adapters_backward(pass, gradient, x, {x_gradient, true});
  return x_gradient;
}

void Linear::fused_weights_forward(const Pass& pass, const Tensor& x, const ops::Destination& y) const {
  for (const FusedWeight& fused_weight : fused_weights)
    pass.params.matrix(fused_weight.weight)
        .forward(pass.context, x, {fused_weight.outputs_in(y.tensor), y.accumulate}, may_round);
}

void Linear::fused_weights_backward(const Pass& pass, const Tensor& gradient, const Tensor& x,
                                    const ops::Destination& x_gradient) const {
  for (const FusedWeight& fused_weight : fused_weights) {
    const Tensor part = fused_weight.outputs_in(gradient);
    pass.params.matrix(fused_weight.weight)
        .backward(pass.context, part, {x_gradient.tensor, x_gradient.accumulate || fused_weight.first_output > 0},
                  may_round);
    if (const auto weight = pass.params.gradient(fused_weight.weight)) ops::matmul(pass.context, part.t(), x, weight);
  }
}

// An adapter's GEMM is memory-bound and the base weight's is compute-bound. So if the adapters write every output, they
// go first and the base GEMM accumulates onto their result. An fp8 GEMM cannot accumulate.
bool Linear::adapters_go_first(const Pass& pass) const {
  int64_t covered = 0;
  for (const Adapter& adapter : adapters) covered += adapter.lora_b.shape[0];
  return covered == outputs && !(may_round && ops::rounds_to_fp8(pass.context, fused_weights[0].weight.shape));
}

Tensor Linear::apply_dropout(const Pass& pass, const Tensor& x) const {
  return uses_dropout(pass) ? ops::dropout(pass.context, x, pass.row_keys, dropout_salt, dropout) : x;
}

void Linear::adapters_forward(const Pass& pass, const Tensor& x, const ops::Destination& y) const {
  const Tensor low_rank = ops::matmul(pass.context, apply_dropout(pass, x), pass.params.weight(lora_a).t());
  for (const Adapter& adapter : adapters) {
    const Tensor columns = adapter_columns(adapter, low_rank);
    ops::scale(pass.context, columns, adapter.scale);
    if (pass.only_saves) continue;
    ops::matmul(pass.context, columns, pass.params.weight(adapter.lora_b).t(),
                {adapter.outputs_in(y.tensor), y.accumulate});
  }
  pass.saved.push("lora_A output", low_rank);
}

void Linear::served_forward(const Pass& pass, const Tensor& x, const Tensor& y) const {
  for (const AdapterRun& run : pass.adapter_runs) {
    if (served.empty() || !served[run.adapter - 1].lora_a) continue;
    const Linear& adapted = served[run.adapter - 1];
    const Tensor own = y.narrow(0, run.begin, run.rows);
    adapted.adapters_forward(pass, x.narrow(0, run.begin, run.rows), {own, true});
    if (adapted.is_dora())
      ops::copy(pass.context, ops::multiplied(pass.context, own, adapted.cached_dora_factors(pass)[0]), own);
  }
}

void Linear::adapters_backward(const Pass& pass, const Tensor& gradient, const Tensor& x,
                               const ops::Destination& x_gradient) const {
  const Tensor low_rank = pass.saved.pop("lora_A output");
  const Tensor low_rank_gradient = pass.context.activations(low_rank.sizes());
  for (const Adapter& adapter : adapters) {
    const Tensor part = adapter.outputs_in(gradient);
    ops::matmul(pass.context, part.t(), adapter_columns(adapter, low_rank), pass.params.gradient(adapter.lora_b));
    ops::matmul(pass.context, part, pass.params.weight(adapter.lora_b), {adapter_columns(adapter, low_rank_gradient)});
    ops::scale(pass.context, adapter_columns(adapter, low_rank_gradient), adapter.scale);
  }
  ops::matmul(pass.context, low_rank_gradient.t(), apply_dropout(pass, x), pass.params.gradient(lora_a));
  if (uses_dropout(pass)) {
    ops::add(pass.context, x_gradient.tensor,
             apply_dropout(pass, ops::matmul(pass.context, low_rank_gradient, pass.params.weight(lora_a))));
  } else {
    ops::matmul(pass.context, low_rank_gradient, pass.params.weight(lora_a), x_gradient);
  }
}

}  // namespace braid::nn
