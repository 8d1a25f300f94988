#include "model/specs/moe_config.h"

#include <fmt/format.h>

#include "model/specs/decoder.h"

namespace braid::model {

RoutingRule read_routing_rule(ConfigReader& config, const char* experts_key, int64_t default_experts) {
  constexpr int64_t kMaxExperts = 1 << 16;
  const char* key = config.find(experts_key) != nullptr ? experts_key : "num_local_experts";
  const RoutingRule rule{.experts = config.count(key, default_experts, 0),
                         .chosen = config.count("num_experts_per_tok")};
  if (config.count("num_local_experts", rule.experts, 0) != rule.experts)
    config.refuse("num_local_experts", fmt::format("it conflicts with {}", key));
  if (rule.experts > kMaxExperts) config.refuse(key, fmt::format("the limit is {}", kMaxExperts));
  if (rule.experts > 0 && rule.chosen > rule.experts)
    config.refuse("num_experts_per_tok", fmt::format("there are only {} experts to choose from", rule.experts));
  return rule;
}

MoeSpec read_qwen_moe(ConfigReader& config, int64_t default_experts, bool has_shared_expert) {
  MoeSpec moe{.rule = read_routing_rule(config, "num_experts", default_experts),
              .expert = read_mlp(config, "hidden_act", "moe_intermediate_size"),
              .balance_coefficient = config.number("router_aux_loss_coef", 0.001)};
  moe.rule.normalised = config.flag("norm_topk_prob", false);
  if (!has_shared_expert) return moe;
  moe.shared = read_mlp(config, "hidden_act", "shared_expert_intermediate_size");
  moe.shared->module = "shared_expert";
  moe.shared_gate = "shared_expert_gate";
  return moe;
}

std::vector<LayerSpec> read_sparse_layers(ConfigReader& config, int64_t layers, const MoeSpec& moe) {
  const MlpSpec mlp = read_mlp(config);
  const int64_t step = config.count("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = config.counts("mlp_only_layers", 0);
  std::vector<LayerSpec> specs;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool is_sparse = moe.rule.experts > 0 && (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
    specs.push_back(is_sparse ? LayerSpec(moe) : mlp);
  }
  return specs;
}

RoutingRule read_grouped_routing(ConfigReader& config, int64_t default_experts, double default_scale) {
  RoutingRule rule = read_routing_rule(config, "n_routed_experts", default_experts);
  rule.sigmoid = true;
  rule.normalised = config.flag("norm_topk_prob", true);
  rule.scale = config.positive("routed_scaling_factor", default_scale);
  rule.groups = config.count("n_group");
  rule.chosen_groups = config.count("topk_group");
  if (rule.experts % rule.groups != 0 || rule.experts < 2 * rule.groups)
    config.refuse("n_group", fmt::format("it must divide the {} experts into groups of two or more", rule.experts));
  if (rule.chosen_groups > rule.groups || rule.chosen_groups * (rule.experts / rule.groups) < rule.chosen) {
    config.refuse("topk_group", fmt::format("it must be at most the {} groups, and enough of them to hold {} experts",
                                            rule.groups, rule.chosen));
  }
  return rule;
}

}  // namespace braid::model
