#pragma once

#include "model/builder/weight_builder.h"

namespace braid::model {

// Returns what the tower passes to one of the decoder's first blocks, under DeepStack.
ActivationSpec deep_stack_input(const ModelConfig& config, int64_t block);

// Builds config.tower as the layout's current unit. Its weights are never quantised, and only `tuning.tower` lets them
// be trained or adapted.
std::unique_ptr<nn::Tower> build_tower(const ModelConfig& config, const Tuning& tuning, GroupLayout& layout);

}  // namespace braid::model
