#include "backend/ops/tower_ops.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/clamp.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "backend/ops/rows.h"

namespace braid::ops {
namespace {

// Either device then keeps a row's statistics in fp32. Only a CPU takes fp32 weights beside 16-bit rows.
LayerNormWeights as_aten_takes_them(Context& context, const LayerNormWeights& stored) {
  const DType type = context.device().is_cpu() ? DType::f32 : context.precision();
  return {converted(context, stored.scale, type), converted(context, stored.bias, type), stored.epsilon};
}

}  // namespace

LayerNormOutput layer_norm(Context& context, const Tensor& x, const LayerNormWeights& weights) {
  const auto [scale, bias, epsilon] = as_aten_takes_them(context, weights);
  if (context.dry())
    return {context.activations(x.sizes()), context.empty({x.size(0), 1}), context.empty({x.size(0), 1})};
  const auto [out, means, inverse_deviations] = at::native_layer_norm(x, {x.size(1)}, scale, bias, epsilon);
  return {context.adopt(out), context.adopt(means), context.adopt(inverse_deviations)};
}

Tensor layer_norm_backward(Context& context, const Tensor& gradient, const Tensor& x, const LayerNormWeights& weights,
                           const LayerNormOutput& normed, const std::array<Destination, 2>& weight_gradients) {
  const auto [scale, bias, epsilon] = as_aten_takes_them(context, weights);
  if (context.dry()) return context.activations(x.sizes());
  const bool trains = static_cast<bool>(weight_gradients[0]);
  const auto [of_x, of_scale, of_bias] = at::native_layer_norm_backward(
      gradient, x, {x.size(1)}, normed.means, normed.inverse_deviations, scale, bias, {true, trains, trains});
  if (trains) {
    sum_rows(context, of_scale.unsqueeze(0), weight_gradients[0]);
    sum_rows(context, of_bias.unsqueeze(0), weight_gradients[1]);
  }
  return context.adopt(of_x);
}

Tensor exact_gelu(Context& context, const Tensor& x) {
  Tensor out = context.activations(x.sizes());
  return context.dry() ? out : at::gelu_out(out, x);
}

Tensor exact_gelu_backward(Context& context, const Tensor& gradient, const Tensor& x) {
  Tensor out = context.activations(x.sizes());
  return context.dry() ? out : at::gelu_backward_out(out, gradient, x);
}

Tensor clamp(Context& context, const Tensor& x, const Tensor& least, const Tensor& most) {
  Tensor out = context.activations(x.sizes());
  if (context.dry()) return out;
  return at::clamp_out(out, x, least.to(x.scalar_type()), most.to(x.scalar_type()));
}

Tensor clamp_backward(Context& context, const Tensor& gradient, const Tensor& x, const Tensor& least,
                      const Tensor& most) {
  const Tensor out = clamp(context, x, least, most);
  return context.dry() ? out : out.eq_(x).mul_(gradient);
}

std::vector<int64_t> buckets_along(int64_t side) {
  const double step = 1 / static_cast<double>(side);
  const Tensor shares = at::arange(side, at::kFloat).mul_(1 / static_cast<float>(side));
  const Tensor buckets = at::bucketize(shares, at::arange(step, 1.0, step, at::kFloat), false, true);
  return {buckets.const_data_ptr<int64_t>(), buckets.const_data_ptr<int64_t>() + side};
}

std::string bytes_on_host(const Tensor& x) {
  const Tensor on_host = x.cpu().contiguous();
  return {static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()};
}

}  // namespace braid::ops
