#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "model/layers/gated_delta_net.h"
#include "model/layers/mamba2.h"
#include "model/layers/scaled.h"
#include "model/layers/short_conv.h"
#include "tests/model/layers/layer_fixture.h"

namespace braid::nn {
namespace {

constexpr model::ScanSizes kScanSizes{.key_heads = 2, .value_heads = 4, .key_size = 6, .value_size = 5};

// The formulas run each sequence alone, with its prefix, and one token at a time.
class RecurrentTest : public LayerTest {
 protected:
  // The lengths fall on both sides of each implementation's chunk, and one prefix is shorter than the convolution.
  RecurrentTest() {
    batch = {};
    const auto add = [&](int64_t length, int64_t prefix = -1) {
      const int64_t first_position = prefix < 0 ? 0 : batch.segments[prefix].length;
      batch.add(std::vector<int32_t>(length), {}, {.first_position = first_position, .prefix = prefix});
    };
    for (const int64_t length : {1, 64, 65, 33}) add(length);
    for (const int64_t length : {1, 40}) add(length, 3);
    add(2);
    for (const int64_t length : {5, 1}) add(length, 6);
  }

  Tensor by_sequence(const Tensor& x, const Formula& formula) const {
    const auto tokens_of = [&](const Segment& segment) { return x.narrow(0, segment.begin, segment.length); };
    std::vector<Tensor> outputs;
    for (const Segment& segment : batch.segments) {
      const Tensor own = tokens_of(segment);
      const Tensor whole = segment.prefix < 0 ? own : at::cat({tokens_of(batch.segments[segment.prefix]), own});
      outputs.push_back(formula(whole).narrow(0, segment.first_position, segment.length));
    }
    return at::cat(outputs);
  }

  DepthwiseConv conv(int64_t channels, bool has_bias, bool applies_silu, int64_t taps = 4) {
    return {weight({channels, 1, taps}), has_bias ? weight({channels}) : Param(), applies_silu};
  }

  Tensor convolve(const DepthwiseConv& layer, const Tensor& x) const {
    const int64_t taps = layer.weight.shape[2];
    const Tensor padded = at::cat({x.new_zeros({taps - 1, x.size(1)}), x});
    Tensor y = (padded.unfold(0, taps, 1) * leaf(layer.weight).squeeze(1)).sum(2);
    if (layer.bias) y = y + leaf(layer.bias);
    return layer.applies_silu ? at::silu(y) : y;
  }

  void add_scan(ScanMixer& layer, bool has_conv_bias) {
    layer.sizes = kScanSizes;
    layer.conv = conv(2 * kScanSizes.keys() + kScanSizes.values(), has_conv_bias, true);
    layer.step_bias = weight({kScanSizes.value_heads});
    layer.log_rates = weight({kScanSizes.value_heads});
    // Some heads must remember across chunks.
    const Tensor shifts = at::zeros({kScanSizes.value_heads});
    shifts.slice(0, 0, 2).fill_(-4);
    params.weight(layer.log_rates).add_(shifts);
    leaf(layer.log_rates).detach().copy_(params.weight(layer.log_rates));
  }

  // Returns [tokens, value heads, size].
  static Tensor for_each_value_head(const Tensor& keys) {
    return keys.unflatten(1, {kScanSizes.key_heads, -1})
        .repeat_interleave(kScanSizes.value_heads / kScanSizes.key_heads, 1);
  }

  Tensor recur(const ScanMixer& layer, ScanRule rule, const ops::ScanTensors& inputs, const Tensor& steps) const {
    const Tensor decays = (-leaf(layer.log_rates).exp() * steps).exp();
    Tensor state = at::zeros({kScanSizes.value_heads, kScanSizes.key_size, kScanSizes.value_size}, at::kDouble);
    std::vector<Tensor> outputs;
    for (int64_t token = 0; token < steps.size(0); ++token) {
      const Tensor k = inputs.k[token].unsqueeze(2);
      state = state * decays[token].view({-1, 1, 1});
      const Tensor error = rule == ScanRule::delta ? inputs.v[token] - (state * k).sum(1) : inputs.v[token];
      state = state + k * (inputs.strengths[token].unsqueeze(1) * error).unsqueeze(1);
      outputs.push_back((state * inputs.q[token].unsqueeze(2)).sum(1));
    }
    return at::stack(outputs);
  }
};
INSTANTIATE_TEST_SUITE_P(Kernels, RecurrentTest, kBothKernelChoices);

TEST_P(RecurrentTest, GatedDeltaNet) {
  const auto [key_heads, heads, key_size, value_size] = kScanSizes;
  const int64_t keys = kScanSizes.keys();
  const int64_t values = kScanSizes.values();
  GatedDeltaNet layer;
  layer.in_projection = linear(kWidth, 2 * (keys + values + heads));
  add_scan(layer, false);
  layer.norm = norm(value_size);
  layer.out_projection = linear(values, kWidth);
  const auto unit_length = [](const Tensor& x) { return x / (x.square().sum(-1, true) + 1e-6).sqrt(); };
  const Formula formula = [&](const Tensor& x) {
    const auto parts = apply(layer.in_projection, x).split_with_sizes({2 * keys + values, values, heads, heads}, 1);
    const auto qkv = convolve(layer.conv, parts[0]).split_with_sizes({keys, keys, values}, 1);
    const ops::ScanTensors inputs{.q = unit_length(for_each_value_head(qkv[0])) / std::sqrt(key_size),
                                  .k = unit_length(for_each_value_head(qkv[1])),
                                  .v = qkv[2].unflatten(1, {heads, -1}),
                                  .strengths = parts[2].sigmoid()};
    const Tensor mixed = recur(layer, ScanRule::delta, inputs, at::softplus(parts[3] + leaf(layer.step_bias)));
    return apply(layer.out_projection, apply(layer.norm, mixed).flatten(1) * at::silu(parts[1]));
  };
  expect_matches_autograd(layer, [&](const Tensor& x) { return by_sequence(x, formula); });
}

TEST_P(RecurrentTest, Mamba2) {
  const int64_t heads = kScanSizes.value_heads;
  const int64_t keys = kScanSizes.keys();
  const int64_t values = kScanSizes.values();
  Mamba2 layer;
  layer.in_projection = linear(kWidth, 2 * (keys + values) + heads, true);
  add_scan(layer, true);
  layer.skip = weight({heads});
  layer.norm = {norm(values), kScanSizes.key_heads};
  layer.out_projection = linear(values, kWidth);
  const Formula formula = [&](const Tensor& x) {
    const auto parts = apply(layer.in_projection, x).split_with_sizes({values, values + 2 * keys, heads}, 1);
    const auto vkq = convolve(layer.conv, parts[1]).split_with_sizes({values, keys, keys}, 1);
    const Tensor steps = at::softplus(parts[2] + leaf(layer.step_bias));
    const ops::ScanTensors inputs{.q = for_each_value_head(vkq[2]),
                                  .k = for_each_value_head(vkq[1]),
                                  .v = vkq[0].unflatten(1, {heads, -1}),
                                  .strengths = steps};
    const Tensor mixed = recur(layer, ScanRule::additive, inputs, steps) + inputs.v * leaf(layer.skip).unsqueeze(1);
    const Tensor groups = (mixed.flatten(1) * at::silu(parts[0])).unflatten(1, {kScanSizes.key_heads, -1});
    const Tensor normed = groups / (groups.square().mean(-1, true) + layer.norm.whole.epsilon).sqrt();
    return apply(layer.out_projection, normed.flatten(1) * leaf(layer.norm.whole.scale));
  };
  expect_matches_autograd(layer, [&](const Tensor& x) { return by_sequence(x, formula); });
}

TEST_P(RecurrentTest, ShortConvInAScaledBranch) {
  auto owned = std::make_unique<ShortConv>();
  ShortConv& layer = *owned;
  layer.in_projection = linear(kWidth, 3 * kWidth, true);
  layer.conv = conv(kWidth, true, false, 7);
  layer.out_projection = linear(kWidth, kWidth);
  const Formula formula = [&](const Tensor& x) {
    const auto parts = apply(layer.in_projection, x).chunk(3, 1);
    return 0.3 * apply(layer.out_projection, parts[1] * convolve(layer.conv, parts[0] * parts[2]));
  };
  expect_matches_autograd(Scaled(std::move(owned), 0.3), [&](const Tensor& x) { return by_sequence(x, formula); });
}

}  // namespace
}  // namespace braid::nn
