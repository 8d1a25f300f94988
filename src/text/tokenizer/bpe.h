#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/part.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace braid::text::tokenizer {

// Byte-pair encoding: a word starts as its characters, and adjacent pairs are merged in order of merge rank.
class Bpe {
 public:
  explicit Bpe(const Part& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  void encode(const Words& words, Encoding& encoding) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };
  struct Symbol;
  struct Candidate;

  void read_vocabulary(const Part& vocab);
  void read_merges(const Part& merges);

  void split_into_symbols(std::string_view text, ByteRange word, std::vector<Symbol>& symbols) const;
  bool append_byte_tokens(std::string_view text, ByteRange character, std::vector<Symbol>& symbols) const;
  void merge(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const;

  Vocabulary vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;                           // keyed by the pair of ids
  std::array<std::optional<int32_t>, kByteAlphabetLimit> alphabet_ids_;  // by code point; avoids a hash lookup per byte
  std::array<std::optional<int32_t>, 256> byte_ids_;                     // <0x00> to <0xFF>, under byte_fallback
  std::optional<int32_t> unknown_id_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace braid::text::tokenizer
