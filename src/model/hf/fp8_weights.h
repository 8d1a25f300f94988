#pragma once

#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::model {

// Block-scaled fp8, as DeepSeek-V3 is published: a matrix's scales are a tensor of its name with this after it.
inline const std::string kFp8ScalesSuffix = "_scale_inv";

// Makes each fp8 tensor read as its codes times their scales. `block` is the config's, and with none, fp8 is refused.
// The scales stay among the tensors, since they are a part of what the model is.
void scale_fp8_weights(checkpoint::StoredTensors& stored, const Shape& block);

}  // namespace braid::model
