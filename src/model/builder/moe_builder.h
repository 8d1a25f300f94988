#pragma once

#include "model/builder/weight_builder.h"

namespace braid::model {

// One tensor that has a matrix for each expert, as transformers fuses them.
struct ExpertMatrices {
  std::string moe;  // the MoE module, such as model.layers.0.mlp
  std::string router;
  std::string name;
  Shape shape;                           // [experts, outputs, inputs]
  std::vector<std::string> projections;  // the projections that are fused along the outputs
  std::vector<std::string> targets;      // the names by which target_modules can adapt it

  std::string module() const { return moe + ".experts"; }
};

// Returns the gate_up tensor (or without a gate, the up tensor) and then the down tensor of each MoE layer.
std::vector<ExpertMatrices> all_expert_matrices(const ModelConfig& config);

// Only training calls this. An adapter that an older PEFT trained with dropout on experts can still be loaded.
void refuse_dropout_on_experts(const AdapterConfig& adapter, const ModelConfig& config);

// `router_index` is the layer's place among the model's MoE layers.
std::unique_ptr<nn::Layer> build_moe(WeightBuilder& weights, const std::string& module, const MoeSpec& spec,
                                     int64_t router_index);

}  // namespace braid::model
