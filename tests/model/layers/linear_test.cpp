#include <ATen/ops/cat.h>

#include "tests/model/layers/layer_fixture.h"

namespace braid::nn {
namespace {

class LinearTest : public LayerTest {
 protected:
  // Two frozen projections, of 7 and 9 outputs, with an adapter on the second.
  Linear adapted() {
    Linear layer;
    layer.outputs = 16;
    layer.fused_weights.push_back({weight({16, kWidth}, false)});
    layer.lora_a = weight({3, kWidth});
    layer.adapters.push_back({.lora_b = weight({9, 3}), .first_output = 7, .scale = 1.5});
    return layer;
  }

  Tensor base_rows(const Linear& layer, int64_t begin, int64_t end) const {
    return leaf(layer.fused_weights[0].weight).slice(0, begin, end);
  }

  Tensor merged_rows(const Linear& layer) const {
    return base_rows(layer, 7, 16) + 1.5 * leaf(layer.adapters[0].lora_b).matmul(leaf(layer.lora_a));
  }
};
INSTANTIATE_TEST_SUITE_P(Kernels, LinearTest, kBothKernelChoices);

TEST_P(LinearTest, WithBias) {
  const Linear layer = linear(kWidth, 13, true);
  expect_matches_autograd(layer, [&](const Tensor& x) { return apply(layer, x); });
}

TEST_P(LinearTest, ATrainedProjectionBesideAFrozenOne) {
  Linear layer;
  layer.outputs = 12;
  layer.fused_weights = {{.weight = weight({5, kWidth}, false)}, {.weight = weight({7, kWidth}), .first_output = 5}};
  expect_matches_autograd(layer, [&](const Tensor& x) {
    return x.matmul(at::cat({leaf(layer.fused_weights[0].weight), leaf(layer.fused_weights[1].weight)}).t());
  });
}

TEST_P(LinearTest, Lora) {
  const Linear layer = adapted();
  expect_matches_autograd(
      layer, [&](const Tensor& x) { return x.matmul(at::cat({base_rows(layer, 0, 7), merged_rows(layer)}).t()); });
}

TEST_P(LinearTest, Dora) {
  Linear layer = adapted();
  layer.adapters[0].magnitude = weight({9});
  expect_matches_autograd(layer, [&](const Tensor& x) {
    const Tensor merged = merged_rows(layer);
    const Tensor gains = leaf(layer.adapters[0].magnitude) / merged.detach().norm(2, 1);
    return x.matmul(at::cat({base_rows(layer, 0, 7), merged * gains.unsqueeze(1)}).t());
  });
}

}  // namespace
}  // namespace braid::nn
