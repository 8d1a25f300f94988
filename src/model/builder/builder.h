#pragma once

#include "model/builder/tuning.h"
#include "model/layers/model.h"
#include "model/specs/model_config.h"

namespace braid::model {

// Turns a model's layer specs into layers, and lays their tensors out in parameter groups. The strategy decides only
// which adapters share a group, and how many experts each rank has.
nn::Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy = {});

// Returns the sorted last name components of the blocks' linear layers, which is what PEFT's all-linear means.
std::vector<std::string> linear_names(const ModelConfig& config);

}  // namespace braid::model
