#pragma once

#include "model/gguf/file/metadata.h"
#include "model/hf/pretrained.h"

namespace braid::gguf {

// The tokenizer, special tokens and chat template, in llama.cpp's terms.
struct TargetText {
  Metadata metadata;
  std::string added_bos;           // what llama.cpp puts before every prompt, if anything
  std::vector<std::string> stops;  // the added tokens that end a completion
};

// A feature that llama.cpp cannot match is an error that names it, or a warning if it affects only some texts.
TargetText target_text(const model::Pretrained& pretrained, const text::TextFormat& text);

}  // namespace braid::gguf
