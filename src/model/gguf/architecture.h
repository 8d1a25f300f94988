#pragma once

#include "model/gguf/file/metadata.h"
#include "model/hf/pretrained.h"
#include "model/specs/gguf_map.h"

namespace braid::gguf {

// A model's config, in the terms of one of llama.cpp's architectures.
struct TargetArchitecture {
  model::GgufMap map;
  Metadata metadata;
  // The tensors of RoPE frequency divisors, by name, for a scaling that no GGUF key describes.
  std::map<std::string, std::vector<float>> rope_divisors;
};

// A field that llama.cpp would ignore or fail on is an error that names it.
TargetArchitecture target_architecture(const model::Pretrained& pretrained);

}  // namespace braid::gguf
