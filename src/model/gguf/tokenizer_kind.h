#pragma once

#include <string>

#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/part.h"

namespace braid::gguf {

// GGUF cannot describe how text is normalised and split. It names one of the ways that are built into llama.cpp.
struct TokenizerKind {
  // For byte-level BPE, the name of its splitting. Empty for SentencePiece's kind.
  std::string splitting;
  // For SentencePiece's kind, where a Metaspace step puts a space if there is none.
  std::optional<text::tokenizer::Metaspace::Prepend> metaspace;
  // Whether a normalizer puts a space before every stretch of text, as llama.cpp can.
  bool prepends_space = false;

  bool is_byte_level() const { return !splitting.empty(); }
};

// The part of a tokenizer.json that llama.cpp has no match for is refused by name.
TokenizerKind tokenizer_kind(const text::tokenizer::Part& file);

}  // namespace braid::gguf
