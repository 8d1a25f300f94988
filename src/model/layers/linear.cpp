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
  // With no adapter to come between them, the GEMM may add the bias itself.
  const FusedWeight& first = fused_weights[0];
  if (first.bias && fused_weights.size() == 1 && !lora_a && served.empty() && !pass.only_saves) {
    Tensor y = new_output(pass, x);
    pass.base_matrix(first.weight, roundings).forward_with_bias(pass.context, x, pass.params.weight(first.bias), y);
    return y;
  }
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

Tensor Linear::new_output(const Pass& pass, const Tensor& x) const {
  return pass.context.empty({x.size(0), outputs}, ops::scalar_type(in_fp32 ? DType::f32 : pass.context.precision()));
}

Tensor Linear::project(const Pass& pass, const Tensor& x) const {
  Tensor y = new_output(pass, x);
  const std::vector<ops::Addend> addends = adapters_forward(pass, x);
  if (!pass.only_saves) fused_weights_forward(pass, x, {y}, addends);
  return y;
}

Tensor Linear::project_backward(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  Tensor x_gradient = pass.context.activations({gradient.size(0), fused_weights[0].weight.shape[1]});
  if (!lora_a) {
    fused_weights_backward(pass, gradient, x, x_gradient);
    return x_gradient;
  }
  const Tensor low_rank_gradient = lora_b_backward(pass, gradient);
  const Tensor a = pass.params.weight(lora_a);
  const ops::Destination a_gradient = pass.params.gradient(lora_a);
  if (uses_dropout(pass)) {
    ops::matmul(pass.context, low_rank_gradient.t(), apply_dropout(pass, x), a_gradient);
    fused_weights_backward(pass, gradient, x, x_gradient);
    ops::add(pass.context, x_gradient, apply_dropout(pass, ops::matmul(pass.context, low_rank_gradient, a)));
  } else {
    const ops::Addend addend{
        .a = low_rank_gradient, .b = a, .beside = ops::Product{low_rank_gradient.t(), x, a_gradient}};
    fused_weights_backward(pass, gradient, x, x_gradient, {&addend, 1});
  }
  return x_gradient;
}

void Linear::fused_weights_forward(const Pass& pass, const Tensor& x, const ops::Destination& y,
                                   std::span<const ops::Addend> addends) const {
  for (const FusedWeight& fused_weight : fused_weights) {
    std::vector<ops::Addend> own;
    for (const ops::Addend& addend : addends) {
      const int64_t within = addend.first_column - fused_weight.first_output;
      if (within >= 0 && within < fused_weight.weight.shape[0]) own.push_back({addend.a, addend.b, within});
    }
    pass.base_matrix(fused_weight.weight, roundings)
        .forward(pass.context, x, {fused_weight.outputs_in(y.tensor), y.accumulate}, own);
  }
}

void Linear::fused_weights_backward(const Pass& pass, const Tensor& gradient, const Tensor& x, const Tensor& x_gradient,
                                    std::span<const ops::Addend> addends) const {
  for (const FusedWeight& fused_weight : fused_weights) {
    const Tensor part = fused_weight.outputs_in(gradient);
    const ops::WeightMatrix matrix = pass.base_matrix(fused_weight.weight, roundings);
    matrix.backward(pass.context, part, {x_gradient, fused_weight.first_output > 0}, std::exchange(addends, {}));
    if (const auto weight = pass.params.gradient(fused_weight.weight))
      matrix.own_gradient(pass.context, part, x, weight);
  }
}

Tensor Linear::apply_dropout(const Pass& pass, const Tensor& x) const {
  return uses_dropout(pass) ? ops::dropout(pass.context, x, pass.row_keys, dropout_salt, dropout) : x;
}

std::vector<ops::Addend> Linear::adapters_forward(const Pass& pass, const Tensor& x) const {
  if (!lora_a) return {};
  // The GEMM applies the scale if all the adapters have the same one.
  const bool has_one_scale = std::ranges::count(adapters, adapters[0].scale, &Adapter::scale) == std::ssize(adapters);
  const Tensor low_rank = ops::matmul(pass.context, apply_dropout(pass, x), pass.params.weight(lora_a).t(),
                                      has_one_scale ? adapters[0].scale : 1);
  std::vector<ops::Addend> addends;
  for (const Adapter& adapter : adapters) {
    const Tensor columns = adapter_columns(adapter, low_rank);
    if (!has_one_scale) ops::scale(pass.context, columns, adapter.scale);
    addends.push_back({columns, pass.params.weight(adapter.lora_b).t(), adapter.first_output});
  }
  pass.saved.push("lora_A output", low_rank);
  return addends;
}

void Linear::served_forward(const Pass& pass, const Tensor& x, const Tensor& y) const {
  for (const AdapterRun& run : pass.adapter_runs) {
    if (served.empty() || !served[run.adapter - 1].lora_a) continue;
    const Linear& adapted = served[run.adapter - 1];
    const Tensor own = y.narrow(0, run.begin, run.rows);
    ops::multiply_addends(pass.context, adapted.adapters_forward(pass, x.narrow(0, run.begin, run.rows)), {own, true});
    if (adapted.is_dora())
      ops::copy(pass.context, ops::multiplied(pass.context, own, adapted.cached_dora_factors(pass)[0]), own);
  }
}

Tensor Linear::lora_b_backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor low_rank = pass.saved.pop("lora_A output");
  Tensor low_rank_gradient = pass.context.activations(low_rank.sizes());
  std::vector<ops::Product> products;
  for (const Adapter& adapter : adapters) {
    const Tensor part = adapter.outputs_in(gradient);
    products.push_back({part.t(), adapter_columns(adapter, low_rank), pass.params.gradient(adapter.lora_b)});
    products.push_back(
        {part, pass.params.weight(adapter.lora_b), {adapter_columns(adapter, low_rank_gradient)}, adapter.scale});
  }
  ops::multiply_thin(pass.context, products);
  return low_rank_gradient;
}

}  // namespace braid::nn
