#pragma once

#include <string>

#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/part.h"

namespace braid::gguf {

// GGUF cannot describe how text is normalised and split. It only names one of the schemes built into llama.cpp.
struct TokenizerKind {
  // For byte-level BPE, llama.cpp's name for the pre-tokenizer. Empty for a SentencePiece-style tokenizer.
  std::string splitting;
  // For a SentencePiece-style tokenizer, where its Metaspace step adds a missing leading space.
  std::optional<text::tokenizer::Metaspace::Prepend> metaspace;
  // Whether a normalizer puts a space before every stretch of text, as llama.cpp can.
  bool prepends_space = false;

  bool is_byte_level() const { return !splitting.empty(); }
};

// A part of tokenizer.json that llama.cpp cannot match is an error that names it.
TokenizerKind tokenizer_kind(const text::tokenizer::Part& file);

}  // namespace braid::gguf
