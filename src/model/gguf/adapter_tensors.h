#pragma once

#include "model/gguf/architecture.h"
#include "model/gguf/writer.h"

namespace braid::gguf {

// Returns an adapter's matrices as llama.cpp names and orders them, with each one's scale folded into its B. An adapter
// that has more than plain LoRA is an InputError.
std::vector<FileTensor> adapter_tensors(const model::Pretrained& pretrained, const model::GgufMap& map,
                                        const TensorType& type);

}  // namespace braid::gguf
