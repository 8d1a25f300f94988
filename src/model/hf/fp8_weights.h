#pragma once

#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::model {

// Block-scaled fp8, as DeepSeek-V3 is published. A matrix's scales are in the tensor with its name plus this suffix.
inline const std::string kFp8ScalesSuffix = "_scale_inv";

// Makes each fp8 tensor read as its values times their scales. `block` is the config's block size, and if it is empty,
// fp8 is an error. The scales stay in `stored`, since they are part of the model's identity.
void scale_fp8_weights(checkpoint::StoredTensors& stored, const Shape& block);

}  // namespace braid::model
