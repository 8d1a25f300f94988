#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// A token that is matched in the text as a whole, before BPE runs.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special;
  bool normalized;   // matched in the normalised text, with its own content normalised too
  bool single_word;  // does not match next to a word character
  bool lstrip;       // absorbs the whitespace before it
  bool rstrip;       // absorbs the whitespace after it

  explicit AddedToken(const Part& part);
};

// An added token (with `id`), or the plain text between added tokens.
struct Section {
  ByteRange range;
  std::optional<int32_t> id;
};

// Finds added tokens in a text by leftmost-longest matching.
class AddedTokenFinder {
 public:
  void add(const AddedToken& token);

  // Splits the text at added tokens. No section is empty.
  std::vector<Section> split(std::string_view text) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t begin) const;

  // A trie with its root at 0.
  std::unordered_map<uint64_t, size_t> children_;  // keyed by parent node and byte
  std::unordered_map<size_t, AddedToken> tokens_;  // keyed by the node where the token ends
  std::bitset<256> first_bytes_;
};

}  // namespace braid::text::tokenizer
