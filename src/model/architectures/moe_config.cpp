#include "model/architectures/moe_config.h"

#include <fmt/format.h>

namespace braid::model {
namespace {

constexpr int64_t kMaxExperts = 1 << 16;
constexpr double kDefaultBalanceCoefficient = 0.001;

// transformers accepts the number of experts under either `own_key` or num_local_experts.
ops::RoutingRule read_routing_rule(ConfigReader& reader, const char* own_key, int64_t default_experts,
                                   int64_t default_top_k) {
  const char* key = reader.find(own_key) != nullptr ? own_key : "num_local_experts";
  const ops::RoutingRule rule{reader.count(key, default_experts, 0),
                              reader.count("num_experts_per_tok", default_top_k)};
  if (reader.count("num_local_experts", rule.experts, 0) != rule.experts)
    reader.refuse("num_local_experts", fmt::format("it conflicts with {}", key));
  if (rule.experts > kMaxExperts) reader.refuse(key, fmt::format("the limit is {}", kMaxExperts));
  if (rule.experts > 0 && rule.chosen > rule.experts)
    reader.refuse("num_experts_per_tok", fmt::format("there are only {} experts to choose from", rule.experts));
  return rule;
}

std::vector<bool> layers_where(const ops::RoutingRule& rule, int64_t layers, const auto& is_sparse) {
  std::vector<bool> found(layers);
  for (int64_t layer = 0; layer < layers; ++layer) found[layer] = rule.experts > 0 && is_sparse(layer);
  return found;
}

MoeConfig read_qwen_moe_config(ConfigReader& reader, int64_t layers, ops::RoutingRule rule,
                               int64_t default_intermediate) {
  rule.normalised = reader.flag("norm_topk_prob", false);
  const int64_t step = reader.count("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = reader.counts("mlp_only_layers", 0);
  const auto is_sparse = [&](int64_t layer) {
    return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  };
  return {.in_layer = layers_where(rule, layers, is_sparse),
          .rule = rule,
          .intermediate = reader.count("moe_intermediate_size", default_intermediate),
          .balance_coefficient = reader.number("router_aux_loss_coef", kDefaultBalanceCoefficient)};
}

void read_groups(ConfigReader& reader, ops::RoutingRule& rule) {
  rule.groups = reader.count("n_group", 8);
  rule.chosen_groups = reader.count("topk_group", 4);
  if (rule.experts % rule.groups != 0 || rule.experts < 2 * rule.groups)
    reader.refuse("n_group", fmt::format("it must divide the {} experts into groups of two or more", rule.experts));
  if (rule.chosen_groups > rule.groups || rule.chosen_groups * (rule.experts / rule.groups) < rule.chosen) {
    reader.refuse("topk_group", fmt::format("it must be at most the {} groups, and enough of them to hold {} experts",
                                            rule.groups, rule.chosen));
  }
}

}  // namespace

MoeConfig read_qwen2_moe_config(ConfigReader& reader, int64_t layers) {
  MoeConfig moe = read_qwen_moe_config(reader, layers, read_routing_rule(reader, "num_experts", 60, 4), 1408);
  moe.shared_module = "shared_expert";
  moe.shared_intermediate = reader.count("shared_expert_intermediate_size", 5632);
  moe.shared_is_gated = true;
  return moe;
}

MoeConfig read_qwen3_moe_config(ConfigReader& reader, int64_t layers) {
  return read_qwen_moe_config(reader, layers, read_routing_rule(reader, "num_experts", 128, 8), 768);
}

MoeConfig read_mixtral_moe_config(ConfigReader& reader, int64_t layers) {
  ops::RoutingRule rule = read_routing_rule(reader, "num_experts", 8, 2);
  rule.normalised = true;
  return {.in_layer = layers_where(rule, layers, [](int64_t) { return true; }),
          .rule = rule,
          .intermediate = reader.count("intermediate_size"),
          .balance_coefficient = reader.number("router_aux_loss_coef", kDefaultBalanceCoefficient)};
}

MoeConfig read_deepseek_moe_config(ConfigReader& reader, int64_t layers) {
  reader.refuse_unless("scoring_func", "sigmoid");
  reader.refuse_unless("topk_method", "noaux_tc");
  reader.refuse_unless("moe_layer_freq", 1);
  ops::RoutingRule rule = read_routing_rule(reader, "n_routed_experts", 256, 8);
  rule.sigmoid = true;
  rule.normalised = reader.flag("norm_topk_prob", true);
  rule.scale = reader.positive("routed_scaling_factor", 2.5);
  read_groups(reader, rule);
  const int64_t first = reader.count("first_k_dense_replace", 3, 0);
  const int64_t intermediate = reader.count("moe_intermediate_size", 2048);
  return {.in_layer = layers_where(rule, layers, [&](int64_t layer) { return layer >= first; }),
          .rule = rule,
          .intermediate = intermediate,
          .has_bias = true,
          .balance_coefficient = reader.number("router_aux_loss_coef", reader.number("aux_loss_alpha", 0)),
          .shared_module = "shared_experts",
          .shared_intermediate = intermediate * reader.count("n_shared_experts", 1)};
}

}  // namespace braid::model
