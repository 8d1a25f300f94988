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

// A token that is found in the text as a whole, before BPE sees it.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special;
  bool normalized;   // looked for after normalisation, in its own normal form
  bool single_word;  // not where it touches a letter or digit
  bool lstrip;       // takes in the white space before it
  bool rstrip;       // and after it

  explicit AddedToken(const Part& part);
};

// An added token, or the text between two.
struct Section {
  ByteRange range;
  std::optional<int32_t> id;
};

// Finds added tokens in a text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  void add(const AddedToken& token);

  // No section is empty.
  std::vector<Section> split(std::string_view text) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t begin) const;

  // A trie with its root at 0.
  std::unordered_map<uint64_t, size_t> children_;  // by node and byte
  std::unordered_map<size_t, AddedToken> tokens_;  // by the node where each ends
  std::bitset<256> first_bytes_;
};

}  // namespace braid::text::tokenizer
