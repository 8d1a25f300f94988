#pragma once

#include "model/hf/pretrained.h"

namespace braid::model {

// Reads the source's adapter_model.safetensors, and puts its tensors over the base's in `stored`. That may untie the
// model.
void lay_adapter_over_base(Pretrained& pretrained);

// The key under which PEFT loads a frozen tensor that came with the adapter.
std::string key_of_carried_tensor(const Pretrained& pretrained, const std::string& name);

}  // namespace braid::model
