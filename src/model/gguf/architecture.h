#pragma once

#include "model/gguf/metadata.h"
#include "model/hf/pretrained.h"

namespace braid::gguf {

// A model's config, in the terms of one of llama.cpp's architectures.
struct TargetArchitecture {
  Metadata metadata;
  // Whether its RoPE rotates adjacent elements of a head together. transformers pairs the two halves.
  bool pairs_neighbours = false;
  // The divisor of each RoPE frequency, for a scaling that no GGUF key describes. Otherwise empty.
  std::vector<float> rope_divisors;
};

// A field that llama.cpp would ignore or fail on is an error that names it.
TargetArchitecture target_architecture(const model::Pretrained& pretrained);

}  // namespace braid::gguf
