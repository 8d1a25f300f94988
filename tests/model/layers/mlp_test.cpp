#include <ATen/ops/zeros_like.h>

#include "model/layers/moe.h"
#include "model/layers/tiled.h"
#include "tests/model/layers/layer_fixture.h"

namespace braid::nn {
namespace {

using MlpTest = LayerTest;
INSTANTIATE_TEST_SUITE_P(Kernels, MlpTest, kBothKernelChoices);

TEST_P(MlpTest, Swiglu) {
  const auto layer = gated_mlp(Activation::silu);
  expect_matches_autograd(*layer, [&](const Tensor& x) { return apply(*layer, x); });
}

TEST_P(MlpTest, GegluWithAnOutputGate) {
  const auto layer = gated_mlp(Activation::gelu_tanh);
  layer->output_gate = linear(kWidth, 1);
  layer->output_gate->in_fp32 = true;
  expect_matches_autograd(*layer, [&](const Tensor& x) { return apply(*layer, x); });
}

TEST_P(MlpTest, Tiled) {
  ASSERT_GT(batch.rows(), kWidth) << "there must be more than one tile";
  savings.tiled_mlp = true;
  auto mlp = gated_mlp();
  const GatedMlp& inner = *mlp;
  expect_matches_autograd(Tiled(std::move(mlp)), [&](const Tensor& x) { return apply(inner, x); });
}

class MoeTest : public LayerTest {
 protected:
  static constexpr int64_t kExperts = 4;
  static constexpr int64_t kIntermediate = 10;

  ExpertLinear expert_linear(int64_t inputs, int64_t outputs, bool with_lora) {
    ExpertLinear layer{.outputs = outputs, .weight = weight({kExperts * outputs, inputs}, !with_lora)};
    if (with_lora) layer.adapter = {weight({kExperts * 2, inputs}), weight({kExperts * outputs, 2}), 0.5};
    return layer;
  }

  Moe moe(const RoutingRule& rule, Activation activation, bool with_lora) {
    Moe layer;
    layer.router = {.rule = rule, .projection = linear(kWidth, kExperts)};
    layer.router.projection.in_fp32 = true;
    layer.experts = {.count = kExperts,
                     .activation = activation,
                     .gate_up = expert_linear(kWidth, 2 * kIntermediate, with_lora),
                     .down = expert_linear(kIntermediate, kWidth, with_lora)};
    return layer;
  }

  // Returns [experts, inputs, outputs].
  Tensor matrices(const ExpertLinear& layer) const {
    const auto of_each = [&](const Param& param) { return leaf(param).unflatten(0, {kExperts, -1}); };
    if (!layer.adapter.lora_a) return of_each(layer.weight).mT();
    return (of_each(layer.weight) + 0.5 * of_each(layer.adapter.lora_b).matmul(of_each(layer.adapter.lora_a))).mT();
  }

  // Runs every expert on every token, and gives a weight of 0 to those that were not chosen.
  Tensor routed(const Moe& layer, const Tensor& x) const {
    const RoutingRule& rule = layer.router.rule;
    const Tensor logits = apply(layer.router.projection, x);
    const Tensor scores = rule.sigmoid ? logits.sigmoid() : logits.softmax(1);
    const Tensor ranked_by = layer.router.bias ? scores + leaf(layer.router.bias) : scores;
    Tensor weights = scores * at::zeros_like(scores).scatter(1, std::get<1>(ranked_by.topk(rule.chosen, 1)), 1);
    if (rule.normalised) weights = weights / weights.sum(1, true);
    const Tensor gated = glu(layer.experts.activation, x.matmul(matrices(layer.experts.gate_up)));
    return rule.scale * (gated.matmul(matrices(layer.experts.down)) * weights.t().unsqueeze(2)).sum(0);
  }
};
INSTANTIATE_TEST_SUITE_P(Kernels, MoeTest, kBothKernelChoices);

TEST_P(MoeTest, SoftmaxRouterWithASharedExpert) {
  Moe layer = moe({.experts = kExperts, .chosen = 2}, Activation::silu, false);
  auto mlp = gated_mlp();
  const GatedMlp& shared = *mlp;
  layer.shared = std::move(mlp);
  expect_matches_autograd(layer, [&](const Tensor& x) { return routed(layer, x) + apply(shared, x); });
}

TEST_P(MoeTest, SigmoidRouterWithABiasAndLoraOnGeluExperts) {
  Moe layer = moe({.experts = kExperts, .chosen = 3, .sigmoid = true, .normalised = true, .scale = 2.5},
                  Activation::gelu_tanh, true);
  layer.router.bias = weight({kExperts}, false);
  expect_matches_autograd(layer, [&](const Tensor& x) { return routed(layer, x); });
}

}  // namespace
}  // namespace braid::nn
