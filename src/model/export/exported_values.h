#pragma once

#include "checkpoint/safetensors/safetensors.h"

namespace braid::model {

// Copies flat fp32 weights on the host to a 16-bit tensor, with the stochastic rounding that training has. Rounding to
// the nearest would erase every update of less than half a step. A weight that the type holds exactly keeps its bits.
void downcast_weights(const Tensor& weights, const Tensor& into);

// The same tensors, downcast to `dtype` as they are produced. A value that is not finite is an InputError, which names
// the tensor and `origin`.
std::vector<checkpoint::TensorToWrite> checked_and_downcast(std::vector<checkpoint::TensorToWrite> tensors, DType dtype,
                                                            const std::string& origin);

}  // namespace braid::model
