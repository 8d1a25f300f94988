#pragma once

#include "model/hf/pretrained.h"

namespace braid::model {

// Reads the source's adapter_model.safetensors into `stored`, replacing base tensors of the same name. This may untie
// the embedding and the head.
void lay_adapter_over_base(Pretrained& pretrained);

// Returns the key under which PEFT loads a frozen tensor that came with the adapter.
std::string key_of_carried_tensor(const Pretrained& pretrained, const std::string& name);

}  // namespace braid::model
