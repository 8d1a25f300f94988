#pragma once

#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::checkpoint {

// Takes the matrices that bitsandbytes packed in NF4 or FP4 out of `stored`, along with their scales and code books.
// Returns them as tensors of their original shapes, which read as the dequantised values.
StoredTensors take_four_bit_weights(StoredTensors& stored);

}  // namespace braid::checkpoint
