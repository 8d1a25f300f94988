#pragma once

#include "model/specs/config_reader.h"
#include "model/specs/layer_specs.h"

// The config fields that MoE architectures share.
namespace braid::model {

// Reads the number of experts, which may be 0, and the top-k. transformers accepts the former under either
// `experts_key` or num_local_experts.
RoutingRule read_routing_rule(ConfigReader& config, const char* experts_key, int64_t default_experts);

// Reads the experts of Qwen's models. With `has_shared_expert`, they have a shared one too, behind a gate.
MoeSpec read_qwen_moe(ConfigReader& config, int64_t default_experts, bool has_shared_expert);
// Returns each layer's MLP: every decoder_sparse_step-th layer has the experts, unless mlp_only_layers lists it.
std::vector<LayerSpec> read_sparse_layers(ConfigReader& config, int64_t layers, const MoeSpec& moe);

// Reads DeepSeek's routing, which has sigmoid scores and chooses among groups of experts first.
RoutingRule read_grouped_routing(ConfigReader& config, int64_t default_experts, double default_scale);

}  // namespace braid::model
