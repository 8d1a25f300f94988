#pragma once

#include "model/hf/pretrained.h"

namespace braid::model {

// Adds an adapter to those that the plain model `base` serves, and returns it as it would be opened alone. An adapter
// that has more than LoRA weights cannot share the base, and is an InputError.
Pretrained add_served_adapter(Pretrained& base, const std::string& name_or_folder, ModelRequest request);

}  // namespace braid::model
