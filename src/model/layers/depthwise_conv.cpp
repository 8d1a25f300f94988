#include "model/layers/depthwise_conv.h"

namespace braid::nn {
namespace {

ops::Conv some_channels(const ops::Conv& conv, int64_t first, int64_t count) {
  return {.weight = conv.weight.defined() ? conv.weight.select(1, 0).narrow(0, first, count) : Tensor(),
          .bias = conv.bias.defined() ? conv.bias.narrow(0, first, count) : Tensor(),
          .applies_silu = conv.applies_silu};
}

ops::Conv weights_of(const Pass& pass, const DepthwiseConv& conv) {
  return {pass.params.weight(conv.weight), pass.params.weight(conv.bias), conv.applies_silu};
}

}  // namespace

Tensor DepthwiseConv::forward(const Pass& pass, const Tensor& x, int64_t first_channel, const Tensor& states) const {
  const Tensor own_states =
      states.defined() ? states.unflatten(1, {weight.shape[2] - 1, channels()}).narrow(2, first_channel, x.size(1))
                       : Tensor();
  return ops::causal_conv(pass.context, x, some_channels(weights_of(pass, *this), first_channel, x.size(1)),
                          pass.batch.recurrent(), own_states);
}

ops::Conv DepthwiseConv::gradient_sums(const Pass& pass) const {
  return {pass.params.gradient_sums(pass.context, weight), pass.params.gradient_sums(pass.context, bias)};
}

void DepthwiseConv::backward(const Pass& pass, const Tensor& gradient, const Tensor& x, int64_t first_channel,
                             const Tensor& x_gradient, const ops::Conv& sums) const {
  ops::causal_conv_backward(pass.context, gradient, x, some_channels(weights_of(pass, *this), first_channel, x.size(1)),
                            pass.batch.recurrent(), x_gradient, some_channels(sums, first_channel, x.size(1)));
}

}  // namespace braid::nn
