#include "model/builder/weight_builder.h"

#include <cmath>

#include "base/error.h"

namespace braid::model {

using Role = GroupLayout::Role;

std::vector<Projection> projections_of(const std::string& parent, const std::vector<std::string>& names,
                                       const std::vector<int64_t>& sizes) {
  if (names.size() == 1) return {{parent + "." + names[0], std::accumulate(sizes.begin(), sizes.end(), int64_t{0})}};
  expect(names.size() == sizes.size(), "a layer names one module, or one for each of its projections");
  std::vector<Projection> projections;
  projections.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) projections.push_back({fmt::format("{}.{}", parent, names[i]), sizes[i]});
  return projections;
}

Role WeightBuilder::role(const std::string& module) const {
  const bool is_trained = tuning.adapter ? tuning.adapter->saves(module) : tuning.everything;
  return is_trained ? Role::trained : Role::frozen;
}

nn::RmsNorm WeightBuilder::norm(const std::string& parent, const NormSpec& spec, int64_t size) {
  const std::string module = parent + "." + spec.module;
  const TensorSpec weight{module + ".weight", TensorKind::norm, {size}, {Init::constant, 1 - spec.offset}};
  return {.scale = layout.add({weight}, role(module)), .epsilon = spec.epsilon, .offset = spec.offset};
}

std::unique_ptr<nn::GatedMlp> WeightBuilder::gated_mlp(const std::string& module, const MlpSpec& spec) {
  auto layer = std::make_unique<nn::GatedMlp>();
  layer->activation = spec.activation;
  const std::vector widths(projections_into(spec.activation), spec.intermediate);
  layer->gate_up = linear(projections_of(module, spec.gate_up_modules, widths), config.hidden, spec.bias);
  layer->down = linear({{module + "." + spec.down_module, config.hidden}}, spec.intermediate, spec.bias);
  return layer;
}

// Trained token rows are not in the stage's adapter group, since a tied head may be on another stage.
nn::TokenRows WeightBuilder::token_rows(const std::string& module, const nn::Param& table) {
  const std::vector<int64_t> ids = tuning.adapter ? tuning.adapter->token_ids(module) : std::vector<int64_t>();
  if (ids.empty()) return {};
  if (table.trainable || adapts(module))
    throw InputError("trainable_token_indices names {}, which modules_to_save or target_modules trains too", module);
  if (std::ranges::max(ids) >= config.vocabulary) {
    throw InputError(
        "trainable_token_indices has the id {}, and {} has {} rows. If it was resized, save the adapter with "
        "save_embedding_layers=True",
        std::ranges::max(ids), module, config.vocabulary);
  }
  return {layout.add({{module + kTokenRowsSuffix, TensorKind::token_rows, {std::ssize(ids), config.hidden}}},
                     Role::trained),
          ids};
}

nn::Linear WeightBuilder::linear(const std::vector<Projection>& projections, int64_t inputs, bool bias) {
  const auto type_of = [&](const Projection& projection) {
    const bool is_frozen = role(projection.module) == Role::frozen;
    return is_frozen ? tuning.type_of(projection.module + ".weight", projection.may_quantise) : QuantType::none;
  };
  nn::Linear linear;
  for (auto next = projections.begin(); next != projections.end();) {
    const Role shared_role = role(next->module);
    const int64_t first_output = linear.outputs;
    const QuantType quant_type = type_of(*next);
    std::vector<TensorSpec> weights;
    std::vector<TensorSpec> biases;
    for (; next != projections.end() && role(next->module) == shared_role && type_of(*next) == quant_type; ++next) {
      if (quant_type != QuantType::none && (linear.outputs - first_output) * inputs % kQuantBlock != 0) break;
      weights.push_back({next->module + ".weight",
                         TensorKind::linear,
                         {next->outputs, inputs},
                         {Init::normal, config.init_deviation}});
      biases.push_back({next->module + ".bias", TensorKind::bias, {next->outputs}});
      linear.outputs += next->outputs;
    }
    linear.fused_weights.push_back({layout.add(weights, shared_role, quant_type),
                                    bias ? layout.add(biases, shared_role) : nn::Param(), first_output});
  }
  std::vector<nn::Linear> served(tuning.served.size(), linear);
  for (size_t i = 0; i < served.size(); ++i)
    add_adapters(served[i], tuning.served[i], served_prefix(i), projections, inputs);
  linear.served = std::move(served);
  if (tuning.adapter) add_adapters(linear, *tuning.adapter, "", projections, inputs);
  return linear;
}

void WeightBuilder::add_adapters(nn::Linear& linear, const AdapterConfig& adapter, const std::string& prefix,
                                 const std::vector<Projection>& projections, int64_t inputs) {
  std::vector<TensorSpec> lora_a_tensors;
  int64_t first_output = 0;
  int64_t first_rank = 0;
  for (const auto& [module, outputs, may_quantise] : projections) {
    if (adapter.adapts(module)) {
      const std::string name = prefix + module;
      const int64_t rank = adapter.rank(module);
      lora_a_tensors.push_back(
          {name + kLoraASuffix, TensorKind::lora, {rank, inputs}, {Init::uniform, 1 / std::sqrt(inputs)}});
      const nn::Param lora_b = layout.add({{name + kLoraBSuffix, TensorKind::lora, {outputs, rank}}}, Role::adapter);
      linear.adapters.push_back(
          {.lora_b = lora_b, .first_output = first_output, .first_rank = first_rank, .scale = adapter.scale(module)});
      if (adapter.is_dora()) {
        const Init init{.kind = Init::row_norms, .matrix = module + ".weight"};
        linear.adapters.back().magnitude =
            layout.add({{name + kMagnitudeSuffix, TensorKind::lora, {outputs}, init}}, Role::adapter);
      }
      first_rank += rank;
    }
    first_output += outputs;
  }
  if (lora_a_tensors.empty()) return;
  linear.dropout = adapter.dropout();
  linear.dropout_salt = RandomKey(0).with(lora_a_tensors[0].name).bits(0);
  linear.lora_a = layout.add(lora_a_tensors, Role::adapter);
}

}  // namespace braid::model
