#pragma once

#include "model/gguf/metadata.h"
#include "model/gguf/tokenizer_kind.h"
#include "text/tokenizer.h"

namespace braid::gguf {

// A token for each row of the embedding, in the order of their ids.
struct Vocabulary {
  enum Type : int32_t { normal = 1, unknown, control, user_defined, unused, byte };

  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  std::vector<std::string> merges;  // for byte-level BPE
  std::vector<float> scores;        // for a SentencePiece-style tokenizer

  // Whether llama.cpp matches the token in the text as a whole, before splitting.
  bool is_added(int32_t id) const { return types[id] == unknown || types[id] == control || types[id] == user_defined; }
};

// `file` is the tokenizer.json that `tokenizer` was read from, so it is known to be valid.
Vocabulary read_vocabulary(const text::tokenizer::Part& file, const text::Tokenizer& tokenizer,
                           const TokenizerKind& kind, int64_t rows);

}  // namespace braid::gguf
