#pragma once

#include "model/specs/decoder.h"

// The parts of DeepSeek-V3 that other families have taken over.
namespace braid::model::deepseek {

LatentAttentionSpec read_latent_attention(ConfigReader& config, const ModelConfig& model);
MoeSpec read_moe(ConfigReader& config, int64_t default_experts, double default_scale);
// Reads how many multi-token prediction blocks follow the model's own in its files.
void read_prediction_blocks(ConfigReader& config, ModelConfig& model);
// Reads blocks whose first few have a dense MLP, and then the prediction blocks.
void read_blocks(ConfigReader& config, ModelConfig& model, const LayerSpec& attention, const MoeSpec& moe,
                 int64_t usual_dense_layers);

GgufMap gguf(ConfigReader& config, const ModelConfig& model);

}  // namespace braid::model::deepseek
