#pragma once

#include "model/gguf/file/metadata.h"
#include "model/specs/model_config.h"

// How llama.cpp stores mixtures of experts.
namespace braid::gguf {

// Returns the keys that describe the model's experts, without the architecture's prefix. Empty if it has none.
Metadata expert_keys(const model::ModelConfig& config);

// Returns llama.cpp's names for the tensors of an MoE layer, by their names within the block. A tensor that is two of
// llama.cpp's has both, joined by a plus.
std::map<std::string, std::string> expert_tensor_names(const model::MoeSpec& moe);

}  // namespace braid::gguf
