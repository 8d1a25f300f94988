#pragma once

#include <functional>

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "backend/comm/world.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/rms_norm.h"

// Each layer runs in fp32, with the fused kernels and with the portable ones. Its output and every gradient are
// compared with those of the same formula, written with plain tensor operations and differentiated by autograd in fp64.
namespace braid::nn {

constexpr int64_t kWidth = 22;
using Formula = std::function<Tensor(const Tensor& x)>;

inline void expect_close(const Tensor& ours, const Tensor& expected, const std::string& what) {
  ASSERT_EQ(ours.sizes(), expected.sizes()) << what;
  EXPECT_LE((ours - expected).norm().item<double>(), 1e-5 * expected.norm().item<double>()) << what;
}

// Three sequences, of which the last two share a prefix of four tokens. Every token but those of the prefix is scored.
inline Batch three_sequences() {
  const std::vector<int32_t> ids{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7};
  const auto part = [&](size_t first, size_t count) { return std::span(ids).subspan(first, count); };
  Batch batch;
  batch.add(part(0, 13), part(1, 13), {.sample = 0});
  batch.add(part(2, 4), {});
  batch.add(part(6, 5), part(7, 5), {.first_position = 4, .sample = 1, .prefix = 1});
  batch.add(part(0, 2), part(1, 2), {.first_position = 4, .sample = 2, .prefix = 1});
  return batch;
}

class LayerTest : public testing::TestWithParam<ops::KernelChoice> {
 protected:
  LayerTest() { at::manual_seed(0); }

  // Returns a random weight in a parameter group of its own. Its gradient starts as NaN, so that one which backward
  // never writes is noticed.
  Param weight(const Shape& shape, bool trainable = true) {
    const int group = static_cast<int>(leaves_.size());
    const Tensor values = at::randn(shape) * 0.4;
    leaves_.push_back(values.to(at::kDouble).requires_grad_(trainable));
    gradients_.push_back(at::full(shape, NAN));
    params.lend_weights(group, values.view(-1));
    params.lend_gradients(group, {gradients_.back().view(-1)});
    return {.group = group, .shape = shape, .trainable = trainable};
  }

  // Returns the weight as autograd sees it.
  const Tensor& leaf(const Param& param) const { return leaves_.at(param.group); }

  Linear linear(int64_t inputs, int64_t outputs, bool bias = false) {
    Linear layer;
    layer.outputs = outputs;
    layer.fused_weights.push_back({weight({outputs, inputs}), bias ? weight({outputs}) : Param()});
    return layer;
  }

  RmsNorm norm(int64_t size, double offset = 0) { return {weight({size}), 1e-3, offset}; }

  std::unique_ptr<GatedMlp> gated_mlp(Activation activation = Activation::silu) {
    auto layer = std::make_unique<GatedMlp>();
    layer->activation = activation;
    layer->gate_up = linear(kWidth, 2 * int64_t{19}, true);
    layer->down = linear(19, kWidth);
    return layer;
  }

  Tensor apply(const Linear& layer, const Tensor& x) const {
    const Linear::FusedWeight& own = layer.fused_weights.at(0);
    const Tensor y = x.matmul(leaf(own.weight).t());
    return own.bias ? y + leaf(own.bias) : y;
  }

  Tensor apply(const RmsNorm& layer, const Tensor& x) const {
    return x / (x.square().mean(-1, true) + layer.epsilon).sqrt() * (layer.offset + leaf(layer.scale));
  }

  static Tensor glu(Activation activation, const Tensor& gate_up) {
    const Tensor gate = gate_up.chunk(2, -1)[0];
    const Tensor up = gate_up.chunk(2, -1)[1];
    if (activation == Activation::silu) return gate * gate.sigmoid() * up;
    return gate / 2 * (1 + (std::sqrt(2 / M_PI) * (gate + 0.044715 * gate.pow(3))).tanh()) * up;
  }

  Tensor apply(const GatedMlp& layer, const Tensor& x) const {
    const Tensor y = apply(layer.down, glu(layer.activation, apply(layer.gate_up, x)));
    return layer.output_gate ? y * apply(*layer.output_gate, x).sigmoid() : y;
  }

  // Returns a training pass over `batch`.
  Pass make_pass() {
    loaded_.emplace(context, batch, world_.alone(), ropes, std::nullopt);
    return {.mode = Mode::train,
            .context = context,
            .batch = *loaded_,
            .params = params,
            .saved = saved,
            .savings = savings};
  }

  // Call this after both backwards.
  void expect_same_weight_gradients() const {
    saved.expect_all_used();
    for (size_t group = 0; group < leaves_.size(); ++group) {
      if (leaves_[group].requires_grad())
        expect_close(gradients_[group], leaves_[group].grad(), "the gradient of weight " + std::to_string(group));
    }
  }

  void expect_matches_autograd(const Layer& layer, const Formula& formula) {
    const Tensor x = at::randn({batch.rows(), kWidth});
    const Tensor exact_x = x.to(at::kDouble).requires_grad_();
    const Tensor expected = formula(exact_x);
    const Tensor gradient = at::randn(expected.sizes());
    const Tensor exact_gradient = gradient.to(at::kDouble);
    expected.backward(exact_gradient);

    const Pass pass = make_pass();
    expect_close(layer.forward(pass, x), expected, "the output");
    expect_close(layer.backward(pass, gradient), exact_x.grad(), "the input's gradient");
    expect_same_weight_gradients();
    EXPECT_TRUE(x.to(at::kDouble).equal(exact_x) && gradient.to(at::kDouble).equal(exact_gradient))
        << "a layer does not modify its arguments";
  }

  ops::Context context{c10::kCPU, GetParam()};
  Batch batch = three_sequences();
  std::vector<RopeFrequencies> ropes;
  MemoryOptions savings;
  Params params;
  SavedTensors saved;

 private:
  comm::World world_;
  std::optional<DeviceBatch> loaded_;
  std::vector<Tensor> leaves_;
  std::vector<Tensor> gradients_;
};

inline const auto kBothKernelChoices = testing::Values(ops::KernelChoice::fastest, ops::KernelChoice::portable);

}  // namespace braid::nn
