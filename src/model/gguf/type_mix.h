#pragma once

#include "model/gguf/writer.h"
#include "model/specs/model_config.h"

namespace braid::gguf {

// Gives each matrix that has the type `asked` the one that llama-quantize gives it in a file of that name. Below 8
// bits, the matrices that are most sensitive get more. A matrix whose rows do not divide into blocks gets the next type
// that can hold it.
void choose_types(std::vector<FileTensor>& tensors, const TensorType& asked, const model::ModelConfig& config);

}  // namespace braid::gguf
