#pragma once

#include "model/hf/pretrained.h"

// A model is opened without its vision tower, which is added once it is known that images will come.
namespace braid::model {

bool is_in_vision_tower(const ModelConfig& config, std::string_view name);

// Returns the model with its tower. With `trains`, the tower is trained as the rest is: in full, or by the adapter.
Pretrained with_tower(const Pretrained& pretrained, const ImageLoad& load, bool trains = false);

// The same for images of any size, as a server gets them. If the model can take none, it says why when it is given one.
void add_tower_if_any(Pretrained& pretrained);

// Whether the adapter's file has trained tensors for the vision tower.
bool adapts_tower(const Pretrained& pretrained);

// Returns the stored tensors that the model has without its tower.
checkpoint::StoredTensors tensors_outside_tower(const Pretrained& pretrained);

// Returns a hash of the tower's weights and of all that says what it computes.
std::string hash_of_tower(const Pretrained& pretrained);

}  // namespace braid::model
