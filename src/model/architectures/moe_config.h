#pragma once

#include "model/architectures/model_config.h"

// Reads each architecture's MoE config. Missing fields get the defaults that transformers uses.
namespace braid::model {

MoeConfig read_qwen2_moe_config(ConfigReader& reader, int64_t layers);
MoeConfig read_qwen3_moe_config(ConfigReader& reader, int64_t layers);
MoeConfig read_mixtral_moe_config(ConfigReader& reader, int64_t layers);
MoeConfig read_deepseek_moe_config(ConfigReader& reader, int64_t layers);

}  // namespace braid::model
