#pragma once

#include "config/options.h"
#include "data/dataset.h"
#include "model/hf/pretrained.h"

// What training and evaluation do for a model's vision tower.
namespace braid::train {

// Adds the tower to the model if any of the rows have images, and refuses options that would then have no effect, or
// that do not work with images. With no rows at all, as in a plan, only train_vision and max_pixels ask for the tower.
void add_tower_for(std::span<const data::Dataset* const> rows, const config::Options& options,
                   model::Pretrained& pretrained);

}  // namespace braid::train
