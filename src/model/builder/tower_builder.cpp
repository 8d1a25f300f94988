#include "model/builder/tower_builder.h"

#include <cmath>

#include "model/layers/chain.h"
#include "model/layers/patch_attention.h"

namespace braid::model {
namespace {

using LayerPointer = std::unique_ptr<nn::Layer>;

// There is one make() for each kind of step.
class TowerBuilder {
 public:
  TowerBuilder(WeightBuilder& weights, nn::Tower& tower) : weights_(weights), tower_(tower) {}

  std::vector<LayerPointer> make_all(const TowerSteps& steps) {
    std::vector<LayerPointer> layers;
    for (const TowerStep& step : steps)
      layers.push_back(std::visit([&](const auto& own) { return make(own); }, step.kind));
    return layers;
  }

 private:
  nn::Param add(const TensorSpec& tensor) { return weights_.layout.add({tensor}, weights_.role(tensor.module())); }
  Init random() const { return {Init::normal, weights_.config.init_deviation}; }

  nn::Param add_stored(std::string name, Shape shape, double value) {
    return weights_.layout.add_buffer({std::move(name), TensorKind::small, std::move(shape), {Init::constant, value}},
                                      false);
  }

  nn::RmsNorm rms_norm(const NormSpec& norm, int64_t size) {
    if (norm.module.empty()) return {.epsilon = norm.epsilon, .bare_size = size};
    return {add({norm.module + ".weight", TensorKind::norm, {size}, {Init::constant, 1 - norm.offset}}), norm.epsilon,
            norm.offset};
  }

  LayerPointer clamp(const std::string& prefix) {
    auto layer = std::make_unique<nn::Clamp>();
    layer->least = add_stored(prefix + "_min", {}, -INFINITY);
    layer->most = add_stored(prefix + "_max", {}, INFINITY);
    return layer;
  }

  LayerPointer make(const LinearStep& step) {
    const std::string module = step.module + (step.wrapper == LinearStep::none ? "" : ".linear");
    auto linear =
        std::make_unique<nn::Linear>(weights_.linear({{module, step.outputs, false}}, step.inputs, step.bias));
    linear->roundings = {};
    if (step.wrapper != LinearStep::clamps) return linear;
    LayerPointer before = clamp(step.module + ".input");
    return std::make_unique<nn::Chain>(std::move(before), std::move(linear), clamp(step.module + ".output"));
  }

  LayerPointer make(const ProjectionStep& step) {
    auto layer = std::make_unique<nn::Projection>();
    layer->weight = add({step.weight, TensorKind::small, step.shape, random()});
    if (!step.bias.empty()) layer->bias = add({step.bias, TensorKind::bias, {step.shape[0]}});
    layer->has_inputs_first = step.shape.size() == 2;
    return layer;
  }

  LayerPointer make(const LayerNormStep& step) {
    auto layer = std::make_unique<nn::LayerNorm>();
    layer->scale = add({step.module + ".weight", TensorKind::norm, {step.size}, {Init::constant, 1}});
    layer->bias = add({step.module + ".bias", TensorKind::bias, {step.size}});
    layer->epsilon = step.epsilon;
    return layer;
  }

  LayerPointer make(const RmsNormStep& step) { return std::make_unique<nn::Norm>(rms_norm(step.norm, step.size)); }

  LayerPointer make(const PositionsStep& step) {
    auto layer = std::make_unique<nn::LearntPositions>();
    layer->table = add({step.table, TensorKind::small, step.shape, random()});
    layer->kind = step.kind;
    return layer;
  }

  static LayerPointer make(const MergeStep& step) {
    auto layer = std::make_unique<nn::MergePatches>();
    layer->factor = step.factor;
    return layer;
  }

  static LayerPointer make(const ExactGeluStep& /*step*/) { return std::make_unique<nn::ExactGelu>(); }

  LayerPointer make(const StandardiseStep& step) {
    auto layer = std::make_unique<nn::Standardise>();
    layer->bias = add_stored(step.module + ".std_bias", {step.size}, 0);
    layer->scale = add_stored(step.module + ".std_scale", {step.size}, 1);
    return layer;
  }

  LayerPointer make(const AttentionStep& step) {
    auto layer = std::make_unique<nn::PatchAttention>();
    for (const LinearStep& projection : step.qkv) layer->projections.push_back(make(projection));
    layer->out_projection = make(step.out);
    if (const auto& norms = step.qk_norm) {
      layer->norms = {rms_norm(norms->q, step.head_size), rms_norm(norms->k, step.head_size),
                      rms_norm({.epsilon = norms->k.epsilon}, step.head_size)};
    }
    layer->rope = tower_.spec.rope;
    layer->head_size = step.head_size;
    layer->scores = {.scale = step.scale, .sight = Sight::all};
    if (layer->rope != PatchRope::none) tower_.rope = axial_rope(step.head_size);
    return layer;
  }

  // Each of the two axes has the frequencies of a RoPE on half a head.
  RopeFrequencies axial_rope(int64_t head_size) const {
    RopeFrequencies rope;
    const bool has_rows_first = tower_.spec.rope == PatchRope::rows_then_columns;
    for (const int64_t axis : {has_rows_first ? 1 : 2, has_rows_first ? 2 : 1}) {
      for (int64_t pair = 0; pair < head_size / 4; ++pair) {
        const float exponent = static_cast<float>(4 * pair) / static_cast<float>(head_size);
        rope.radians_per_token.push_back(1 / std::pow(static_cast<float>(tower_.spec.rope_theta), exponent));
        rope.axes.push_back(axis);
      }
    }
    return rope;
  }

  LayerPointer make(const MlpStep& step) {
    auto layer = std::make_unique<nn::PatchMlp>();
    if (step.gate) layer->gate = make(*step.gate);
    layer->up = make(step.up);
    layer->down = make(step.down);
    return layer;
  }

  LayerPointer make(const ResidualStep& step) {
    auto layer = std::make_unique<nn::AddsBranch>();
    layer->branch = std::make_unique<nn::Chain>(make_all(step.steps));
    return layer;
  }

  LayerPointer make(const DeepStackStep& step) {
    const ActivationSpec output = deep_stack_input(weights_.config, std::ssize(tower_.outputs) - 1);
    weights_.layout.add_output(output);
    tower_.outputs.push_back(output.name);
    auto layer = std::make_unique<nn::SendsBranch>();
    layer->branch = std::make_unique<nn::Chain>(make_all(step.steps));
    layer->name = output.name;
    return layer;
  }

  WeightBuilder& weights_;
  nn::Tower& tower_;
};

}  // namespace

ActivationSpec deep_stack_input(const ModelConfig& config, int64_t block) {
  return {fmt::format("image features after block {}", block), config.hidden};
}

std::unique_ptr<nn::Tower> build_tower(const ModelConfig& config, const Tuning& tuning, GroupLayout& layout) {
  const Tuning own =
      tuning.tower.is_tuned ? Tuning{.everything = tuning.everything, .adapter = tuning.adapter} : Tuning();
  WeightBuilder weights(config, own, layout);
  auto tower = std::make_unique<nn::Tower>();
  tower->spec = *config.tower;
  tower->outputs = {nn::kHiddenStates};
  tower->load = tuning.tower.load;
  tower->feed = tuning.tower.feed;
  tower->steps = TowerBuilder(weights, *tower).make_all(tower->spec.steps);
  tower->trained = layout.trained_in_unit();
  return tower;
}

}  // namespace braid::model
