#include "model/layers/experts.h"

#include "backend/ops/rows.h"
#include "backend/ops/swiglu.h"

namespace braid::nn {
namespace {

// scale x A x. It costs little, so backward makes it again.
Tensor in_ranks(const Pass& pass, const ExpertRows& rows, const ExpertLinear::Adapter& adapter, const Tensor& x) {
  Tensor narrow = pass.context.activations({x.size(0), adapter.up.shape[1]});
  ops::grouped_forward(pass.context, rows.groups, pass.params.matrix(adapter.down), x, {narrow});
  ops::scale(pass.context, narrow, adapter.scale);
  return narrow;
}

// 1 for the rows of tokens that have the served adapter, and else 0. Undefined if none has.
Tensor rows_with_adapter(const Pass& pass, const ExpertRows& rows, int adapter) {
  if (std::ranges::count(pass.adapter_runs, adapter, &AdapterRun::adapter) == 0) return {};
  std::vector<float> of_tokens(pass.batch.rows);
  for (const AdapterRun& run : pass.adapter_runs)
    std::fill_n(of_tokens.begin() + run.begin, run.rows, run.adapter == adapter ? 1 : 0);
  return ops::sum_picked_rows(pass.context, pass.context.upload(of_tokens).unsqueeze(1), rows.order.token_of_row);
}

}  // namespace

Tensor ExpertLinear::forward(const Pass& pass, const ExpertRows& rows, const Tensor& x) const {
  Tensor y = pass.context.activations({x.size(0), outputs});
  ops::grouped_forward(pass.context, rows.groups, pass.params.matrix(weight), x, {y}, true);
  const auto add_from = [&](const Adapter& one, const Tensor& narrow) {
    ops::grouped_forward(pass.context, rows.groups, pass.params.matrix(one.up), narrow, {y, true});
  };
  if (adapter.down) add_from(adapter, in_ranks(pass, rows, adapter, x));
  for (int index = 0; index < std::ssize(served); ++index) {
    if (const Tensor own = served[index].down ? rows_with_adapter(pass, rows, index + 1) : Tensor(); own.defined())
      add_from(served[index], ops::multiplied(pass.context, in_ranks(pass, rows, served[index], x), own));
  }
  return y;
}

Tensor ExpertLinear::backward(const Pass& pass, const ExpertRows& rows, const Tensor& gradient, const Tensor& x) const {
  ops::Context& context = pass.context;
  const auto through = [&](const Param& matrix, const Tensor& input, const Tensor& output_gradient,
                           const ops::Destination& input_gradient) {
    ops::grouped_backward(context, rows.groups, pass.params.matrix(matrix), output_gradient, input_gradient,
                          &matrix == &weight);
    if (const auto sums = pass.params.gradient(matrix))
      ops::grouped_weight_gradient(context, rows.groups, output_gradient, input, sums);
  };
  Tensor x_gradient = context.activations({gradient.size(0), weight.shape[1]});
  through(weight, x, gradient, {x_gradient});
  if (!adapter.down) return x_gradient;
  const Tensor narrow_gradient = context.activations({gradient.size(0), adapter.up.shape[1]});
  through(adapter.up, in_ranks(pass, rows, adapter, x), gradient, {narrow_gradient});
  ops::scale(context, narrow_gradient, adapter.scale);
  through(adapter.down, x, narrow_gradient, {x_gradient, true});
  return x_gradient;
}

// The gains scale the narrow rows between the two projections. Then backward needs none of the wide ones, which would
// be as large as x for each choice.
Tensor Experts::forward(const Pass& pass, const RoutedTokens& tokens, int64_t most_choices) const {
  ops::Context& context = pass.context;
  const int64_t granule = pass.decode != nullptr ? 1 : ops::group_granule(context);
  const ops::Permutation order = ops::permute(context, tokens.choices, count, most_choices, granule);
  ops::HostCounts& ends = pass.batch.routed[this].ends;
  if (pass.replayed == nullptr) ends = {context, order.ends};
  const ExpertRows rows{order, {order.ends, ends}};

  const Tensor routing_weights =
      ops::sum_picked_rows(context, tokens.routing_weights.flatten().unsqueeze(1), order.choice_of_row);
  const bool keeps_projected = !pass.savings.tiled_mlp;
  Tensor projected;
  if (keeps_projected || !pass.only_saves)
    projected = gate_up.forward(pass, rows, ops::sum_picked_rows(context, tokens.x, order.token_of_row));
  for (const Tensor& kept :
       {keeps_projected ? projected : Tensor(), gate_up.learns() || !keeps_projected ? tokens.x : Tensor(),
        routing_weights, order.ends, order.row_of_choice, order.token_of_row})
    pass.saved.push(kept);
  if (pass.only_saves) return {};
  const Tensor gated = ops::swiglu(context, std::exchange(projected, {}), routing_weights);
  return ops::sum_picked_rows(context, down.forward(pass, rows, gated), order.row_of_choice);
}

RoutedGradients Experts::backward(const Pass& pass, const Tensor& gradient) const {
  ops::Context& context = pass.context;
  const ops::Permutation order{
      .token_of_row = pass.saved.pop(), .row_of_choice = pass.saved.pop(), .ends = pass.saved.pop()};
  const ExpertRows rows{order, {order.ends, pass.batch.routed.at(this).ends}};
  const Tensor routing_weights = pass.saved.pop();
  const Tensor x = pass.saved.pop();
  const auto spread = [&](const Tensor& of_tokens) {
    return ops::sum_picked_rows(context, of_tokens, order.token_of_row);
  };
  Tensor projected = pass.saved.pop();
  if (!projected.defined()) projected = gate_up.forward(pass, rows, spread(x));

  Tensor gated_gradient = spread(gradient);
  gated_gradient = down.backward(pass, rows, gated_gradient,
                                 down.learns() ? ops::swiglu(context, projected, routing_weights) : Tensor());
  ops::swiglu_backward(context, std::exchange(gated_gradient, {}), projected, routing_weights);
  const Tensor rows_gradient = gate_up.backward(pass, rows, projected, gate_up.learns() ? spread(x) : Tensor());
  return {ops::sum_picked_rows(context, rows_gradient, order.row_of_choice),
          ops::sum_picked_rows(context, routing_weights, order.row_of_choice.flatten().unsqueeze(1))
              .view(order.row_of_choice.sizes())};
}

}  // namespace braid::nn
