#include "model/specs/moe_config.h"

#include <fmt/format.h>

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

void read_expert_groups(ConfigReader& config, RoutingRule& rule) {
  rule.groups = config.count("n_group");
  rule.chosen_groups = config.count("topk_group");
  if (rule.experts % rule.groups != 0 || rule.experts < 2 * rule.groups)
    config.refuse("n_group", fmt::format("it must divide the {} experts into groups of two or more", rule.experts));
  if (rule.chosen_groups > rule.groups || rule.chosen_groups * (rule.experts / rule.groups) < rule.chosen) {
    config.refuse("topk_group", fmt::format("it must be at most the {} groups, and enough of them to hold {} experts",
                                            rule.groups, rule.chosen));
  }
}

}  // namespace braid::model
