#include <cmath>

#include "base/error.h"
#include "model/architectures/architectures.h"
#include "model/layers/moe.h"
#include "model/layers/tiled.h"

namespace braid::model {
namespace {

// PEFT adapts experts and routers as bare parameters, by adding to the weight itself, so only plain LoRA works.
[[noreturn]] void refuse_more_than_plain_lora(std::string_view feature, const std::string& name) {
  throw InputError(
      "PEFT has no {} for experts or a router, such as {}, and could not load the adapter. Train without it, or name "
      "only attention's layers in lora_target_modules",
      feature, name);
}

}  // namespace

void refuse_dropout_on_experts(const AdapterConfig& adapter, const ModelConfig& config) {
  if (adapter.dropout() == 0) return;
  for (const ExpertMatrices& matrices : all_expert_matrices(config)) {
    if (adapter.of_experts(matrices.name, matrices.projections))
      refuse_more_than_plain_lora("lora_dropout", matrices.name);
    if (const std::string router = matrices.moe + ".gate"; adapter.adapts(router))
      refuse_more_than_plain_lora("lora_dropout", router);
  }
}

std::array<ExpertMatrices, 2> expert_matrices(const ModelConfig& config, const std::string& moe) {
  const ExpertNames& names = config.architecture->expert_names;
  const int64_t experts = config.moe.rule.experts;
  const int64_t intermediate = config.moe.intermediate;
  return {{{moe, moe + ".experts.gate_up_proj", {experts, 2 * intermediate, config.hidden}, {names.gate, names.up}},
           {moe, moe + ".experts.down_proj", {experts, config.hidden, intermediate}, {names.down}}}};
}

std::vector<ExpertMatrices> all_expert_matrices(const ModelConfig& config) {
  std::vector<ExpertMatrices> all;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (config.moe.in_layer[layer])
      std::ranges::move(expert_matrices(config, fmt::format("model.layers.{}.mlp", layer)), std::back_inserter(all));
  }
  return all;
}

std::unique_ptr<nn::Layer> Scope::moe(const std::string& name) const {
  const ModelConfig& config = builder_.config_;
  const MoeConfig& moe = config.moe;
  const std::string module = prefix_ + name;
  const auto [gate_up, down] = expert_matrices(config, module);
  auto layer = std::make_unique<nn::Moe>();
  layer->router = builder_.router(module);
  layer->experts = {moe.rule.experts / builder_.layout_.expert_ranks(), builder_.expert_linear(gate_up),
                    builder_.expert_linear(down)};
  if (moe.shared_module.empty()) return layer;
  const std::string shared_module = fmt::format("{}.{}", module, moe.shared_module);
  std::unique_ptr<nn::GatedMlp> shared = builder_.gated_mlp(shared_module, moe.shared_intermediate);
  if (moe.shared_is_gated) shared->output_gate = builder_.gate_linear(shared_module + "_gate", 1);
  layer->shared = std::make_unique<nn::Tiled>(std::move(shared));
  return layer;
}

// Router and gate logits are cheap and sensitive to rounding, so they get no quantisation and no fp8, and are fp32.
nn::Linear ModelBuilder::gate_linear(const std::string& module, int64_t outputs) {
  nn::Linear projection = linear({{module, outputs, false}}, config_.hidden, false);
  projection.may_round = false;
  projection.in_fp32 = true;
  return projection;
}

nn::Router ModelBuilder::router(const std::string& moe) {
  const ops::RoutingRule& rule = config_.moe.rule;
  const std::string module = moe + ".gate";
  if (adapts(module) && tuning_.adapter->is_dora()) refuse_more_than_plain_lora("DoRA", module);
  nn::Router router{.rule = rule,
                    .balancing = tuning_.balancing,
                    .projection = gate_linear(module, rule.experts),
                    .layer_index = routers_};
  ++routers_;
  if (config_.moe.has_bias)
    router.bias =
        layout_.add_exact({module + kRouterBiasSuffix, {rule.experts}}, role(module) == GroupLayout::Role::trained);
  return router;
}

nn::ExpertLinear ModelBuilder::expert_linear(const ExpertMatrices& matrices) {
  using enum GroupLayout::Role;
  const std::string& name = matrices.name;
  const Shape& shape = matrices.shape;
  const std::string module = matrices.module();
  const bool is_quantised = role(module) == frozen && tuning_.quant_type != QuantType::none;
  if (const int64_t values = config_.moe.intermediate * config_.hidden; is_quantised && values % kQuantBlock != 0)
    throw InputError("quantize: an expert's matrices have {} values, and must be whole blocks of {}", values,
                     kQuantBlock);
  nn::ExpertLinear linear{shape[1], layout_.add_experts({name, shape, {Init::normal, config_.init_deviation}},
                                                        is_quantised ? quantised : role(module))};

  const auto adapter_for = [&](const AdapterConfig& config, const std::string& prefix) -> nn::ExpertLinear::Adapter {
    const std::optional<LoraShape> lora = config.of_experts(name, matrices.projections);
    if (!lora) return {};
    if (config.is_dora()) refuse_more_than_plain_lora("DoRA", name);
    const Init init{Init::uniform, 1 / std::sqrt(shape[2])};
    return {layout_.add_experts({prefix + name + ".lora_A.weight", {shape[0], lora->rank, shape[2]}, init}, adapter),
            layout_.add_experts({prefix + name + ".lora_B.weight", {shape[0], shape[1], lora->rank}}, adapter),
            lora->scale};
  };
  if (tuning_.adapter) linear.adapter = adapter_for(*tuning_.adapter, "");
  for (size_t i = 0; i < tuning_.served.size(); ++i)
    linear.served.push_back(adapter_for(tuning_.served[i], served_prefix(i)));
  return linear;
}

}  // namespace braid::model
