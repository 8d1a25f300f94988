#pragma once

#include "model/hf/pretrained.h"

namespace braid::model {

// Returns an adapter's config with the names that its modules have in the model. They differ if the model is a wrapper,
// and the adapter was trained on its text model alone.
Json with_modules_in_wrapper(Json adapter_config, const Json& model_config);

// Reads the source's adapter_model.safetensors into `stored`, replacing base tensors of the same name. This may untie
// the embedding and the head.
void lay_adapter_over_base(Pretrained& pretrained);

// Returns the key under which PEFT loads a frozen tensor that came with the adapter.
std::string key_of_carried_tensor(const Pretrained& pretrained, const std::string& name);

}  // namespace braid::model
