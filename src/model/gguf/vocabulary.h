#pragma once

#include "model/gguf/file/metadata.h"
#include "model/gguf/file/token_rules.h"
#include "model/gguf/tokenizer_kind.h"
#include "text/tokenizer.h"

namespace braid::gguf {

// A token for each row of the embedding, in the order of their ids.
struct Vocabulary {
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  std::vector<std::string> merges;  // for byte-level BPE
  std::vector<float> scores;        // for a SentencePiece-style tokenizer

  bool is_added(int32_t id) const { return is_added_token(types[id]); }
};

// `file` is the tokenizer.json that `tokenizer` was read from, so it is known to be valid.
Vocabulary read_vocabulary(const text::tokenizer::Part& file, const text::Tokenizer& tokenizer,
                           const TokenizerKind& kind, int64_t rows);

}  // namespace braid::gguf
