#pragma once

#include "model/specs/decoder.h"

// The towers that several wrappers share, or that are too long for their family's file.
namespace braid::model {

TowerSpec describe_qwen3_vl_tower(ConfigReader& config, const ModelConfig& model);
TowerSpec describe_qwen3_5_tower(ConfigReader& config, const ModelConfig& model);
TowerSpec describe_gemma3_tower(ConfigReader& config, const ModelConfig& model);
TowerSpec describe_gemma4_tower(ConfigReader& config, const ModelConfig& model);
TowerSpec describe_gemma4_unified_tower(ConfigReader& config, const ModelConfig& model);

}  // namespace braid::model
