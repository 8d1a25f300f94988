#include "nn/linear.h"

#include "ops/dropout.h"
#include "ops/matmul.h"
#include "ops/rows.h"

namespace braid {
namespace {

Tensor outputs_of(const Linear::Slab& slab, const Tensor& y) {
  return y.narrow(1, slab.first_output, slab.weight.shape[0]);
}

Tensor outputs_of(const Linear::Adapter& adapter, const Tensor& y) {
  return y.narrow(1, adapter.first_output, adapter.up.shape[0]);
}

Tensor ranks_of(const Linear::Adapter& adapter, const Tensor& narrow) {
  return narrow.narrow(1, adapter.first_rank, adapter.up.shape[1]);
}

}  // namespace

Tensor Linear::forward(const Pass& pass, const Tensor& x) const {
  Tensor y = forward_forgetting_input(pass, x);
  pass.stash.push(learns() ? x : Tensor());
  return y;
}

Tensor Linear::backward(const Pass& pass, const Tensor& gradient) const {
  return backward_given_input(pass, gradient, pass.stash.pop());
}

bool Linear::learns() const {
  return down || std::ranges::any_of(slabs, [](const Slab& slab) { return slab.weight.trainable; });
}

Tensor Linear::forward_forgetting_input(const Pass& pass, const Tensor& x) const {
  Tensor y = pass.context.activations({x.size(0), outputs});
  const bool adapted = adapters_go_first(pass);
  if (adapted) adapters_forward(pass, x, {y});
  for (const Slab& slab : slabs) {
    if (pass.only_stashes) break;
    multiply(pass, x, pass.params.weight(slab.weight).t(), {outputs_of(slab, y), adapted});
    if (slab.bias) ops::add(pass.context, outputs_of(slab, y), pass.params.weight(slab.bias));
  }
  if (down && !adapted) adapters_forward(pass, x, {y, true});
  return y;
}

Tensor Linear::backward_given_input(const Pass& pass, const Tensor& gradient, const Tensor& x) const {
  Tensor x_gradient = pass.context.activations({gradient.size(0), slabs[0].weight.shape[1]});
  const bool adapted = adapters_go_first(pass) && !drops(pass);
  if (adapted) adapters_backward(pass, gradient, x, {x_gradient});
  for (const Slab& slab : slabs) {
    const Tensor part = outputs_of(slab, gradient);
    multiply(pass, part, pass.params.weight(slab.weight), {x_gradient, adapted || slab.first_output > 0});
    if (const auto weight = pass.params.gradient(slab.weight)) ops::matmul(pass.context, part.t(), x, weight);
    if (const auto bias = pass.params.gradient(slab.bias)) ops::sum_rows(pass.context, part, bias);
  }
  if (down && !adapted) adapters_backward(pass, gradient, x, {x_gradient, true});
  return x_gradient;
}

// An adapter's product waits on memory, and a slab's on arithmetic. So where adapters write every output, the slab is
// the one that reads the result back and adds to it. An fp8 product cannot add.
bool Linear::adapters_go_first(const Pass& pass) const {
  int64_t covered = 0;
  for (const Adapter& adapter : adapters) covered += adapter.up.shape[0];
  return covered == outputs && !(may_round && ops::rounds_to_fp8(pass.context, pass.params.weight(slabs[0].weight)));
}

void Linear::multiply(const Pass& pass, const Tensor& x, const Tensor& weights, const ops::Destination& out) const {
  may_round ? ops::rounded_matmul(pass.context, x, weights, out) : ops::matmul(pass.context, x, weights, out);
}

Tensor Linear::dropped(const Pass& pass, const Tensor& x) const {
  return drops(pass) ? ops::dropout(pass.context, x, pass.row_keys, dropout_salt, dropout) : x;
}

void Linear::adapters_forward(const Pass& pass, const Tensor& x, const ops::Destination& y) const {
  const Tensor narrow = ops::matmul(pass.context, dropped(pass, x), pass.params.weight(down).t());
  for (const Adapter& adapter : adapters) {
    const Tensor ranks = ranks_of(adapter, narrow);
    ops::scale(pass.context, ranks, adapter.scale);
    if (pass.only_stashes) continue;
    ops::matmul(pass.context, ranks, pass.params.weight(adapter.up).t(), {outputs_of(adapter, y.tensor), y.accumulate});
  }
  pass.stash.push(narrow);
}

void Linear::adapters_backward(const Pass& pass, const Tensor& gradient, const Tensor& x,
                               const ops::Destination& x_gradient) const {
  const Tensor narrow = pass.stash.pop();
  const Tensor narrow_gradient = pass.context.activations(narrow.sizes());
  for (const Adapter& adapter : adapters) {
    const Tensor part = outputs_of(adapter, gradient);
    ops::matmul(pass.context, part.t(), ranks_of(adapter, narrow), pass.params.gradient(adapter.up));
    ops::matmul(pass.context, part, pass.params.weight(adapter.up), {ranks_of(adapter, narrow_gradient)});
    ops::scale(pass.context, ranks_of(adapter, narrow_gradient), adapter.scale);
  }
  ops::matmul(pass.context, narrow_gradient.t(), dropped(pass, x), pass.params.gradient(down));
  if (drops(pass)) {
    ops::add(pass.context, x_gradient.tensor,
             dropped(pass, ops::matmul(pass.context, narrow_gradient, pass.params.weight(down))));
  } else {
    ops::matmul(pass.context, narrow_gradient, pass.params.weight(down), x_gradient);
  }
}

}  // namespace braid
