#pragma once

#include "model/architectures/builder.h"

namespace braid::model {

// The names of the MoE module and of an expert's projections, in files that store each expert separately. PEFT's
// target_modules uses the same names.
struct ExpertNames {
  const char* moe = "mlp";
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;  // the class in transformers
  void (*read_own_fields)(ConfigReader&, ModelConfig&);
  void (*build)(const ModelConfig&, ModelBuilder&);
  // transformers' defaults for fields that a config omits. 0 means that the value is derived from the number of heads.
  int64_t default_kv_heads = 0;
  int64_t default_head_size = 0;
  double default_theta = 1e4;
  double default_epsilon = 1e-6;
  const char* head_size_key = "head_dim";
  ExpertNames expert_names{};
};

const Architecture& find_architecture(ConfigReader& reader);

// The strategy decides only which adapters share a parameter group, and how many experts each rank has.
nn::Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy = {});

// Returns the sorted last name components of the blocks' linear layers, which is what PEFT's all-linear means.
std::vector<std::string> linear_names(const ModelConfig& config);

}  // namespace braid::model
