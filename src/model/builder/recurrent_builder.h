#pragma once

#include "model/builder/weight_builder.h"

// Builds the mixers that have a recurrent state. `module` is the layer's full name.
namespace braid::model {

std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module,
                                           const GatedDeltaSpec& spec);
std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module, const Mamba2Spec& spec);
std::unique_ptr<nn::Layer> build_recurrent(WeightBuilder& weights, const std::string& module,
                                           const ShortConvSpec& spec);

}  // namespace braid::model
