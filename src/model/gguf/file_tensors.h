#pragma once

#include "model/gguf/architecture.h"
#include "model/gguf/writer.h"

namespace braid::gguf {

// Returns the model's tensors as llama.cpp names and orders them, with any adapter merged in. Matrices have the mix of
// types that `type` names, and vectors are fp32. Each is read only when it is written, and a value that its type cannot
// hold is then an InputError.
std::vector<FileTensor> file_tensors(const model::Pretrained& pretrained, const TargetArchitecture& target,
                                     const TensorType& type);

}  // namespace braid::gguf
