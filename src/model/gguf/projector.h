#pragma once

#include "model/gguf/writer.h"
#include "model/hf/pretrained.h"

// llama.cpp keeps a vision tower in a file of its own, which it calls a multimodal projector (mmproj).
namespace braid::gguf {

struct Projector {
  Metadata metadata;
  std::vector<FileTensor> tensors;  // they refer to the model
};

// The model must have its tower. `type` is for the linear layers, and the rest is in fp32. If llama.cpp cannot run this
// tower, this says why and returns nothing.
std::optional<Projector> projector_of(const model::Pretrained& pretrained, const TensorType& type);

}  // namespace braid::gguf
