#pragma once

#include "model/gguf/metadata.h"
#include "model/hf/pretrained.h"

namespace braid::gguf {

// A model's config, in the terms of one of llama.cpp's architectures.
struct TargetArchitecture {
  Metadata metadata;
  // Its RoPE turns neighbouring elements of a head together, where transformers pairs the two halves.
  bool pairs_neighbours = false;
  // What each of RoPE's frequencies is divided by, for a scaling that no key describes. Else empty.
  std::vector<float> rope_divisors;
};

// A field that llama.cpp would ignore or fail on is refused by name.
TargetArchitecture target_architecture(const model::Pretrained& pretrained);

}  // namespace braid::gguf
