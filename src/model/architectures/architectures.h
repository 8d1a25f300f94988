#pragma once

#include "model/architectures/builder.h"

namespace braid::model {

// What files that keep each expert apart call the mixture, and an expert's projections. So does PEFT's target_modules.
struct ExpertNames {
  const char* moe = "mlp";
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;  // transformers'
  void (*read_own_fields)(ConfigReader&, ModelConfig&);
  void (*build)(const ModelConfig&, ModelBuilder&);
  // What transformers assumes where a config is silent, if not derived from the number of heads.
  int64_t default_kv_heads = 0;
  int64_t default_head_size = 0;
  double default_theta = 1e4;
  double default_epsilon = 1e-6;
  const char* head_size_key = "head_dim";
  ExpertNames expert_names{};
};

const Architecture& find_architecture(ConfigReader& reader);

// The strategy decides only which adapters share a group, and how many of the experts a rank has.
nn::Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy = {});

// The last parts of the names of the blocks' linear layers, sorted: what PEFT's all-linear stands for.
std::vector<std::string> linear_names(const ModelConfig& config);

}  // namespace braid::model
