#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <string>
#include <tuple>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace braid::text::tokenizer {
namespace {

constexpr int32_t kMergedAway = -1;
constexpr int64_t kNoNeighbour = -1;

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

// Older files write "left right", newer ones ["left", "right"].
std::optional<std::pair<std::string_view, std::string_view>> merge_halves(const nlohmann::json& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return {{merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()}};
  }
  if (!merge.is_string()) return std::nullopt;
  const std::string_view line = merge.get_ref<const std::string&>();
  if (std::ranges::count(line, ' ') != 1) return std::nullopt;
  return {{line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1)}};
}

void refuse_unsupported(const Part& model) {
  // The oldest files have no type field. Only BPE has merges, so other models fail when those are read.
  if (model.find("type") && model.type() != "BPE") model.refuse_type("BPE");
  if (const auto dropout = model.find("dropout"); dropout && dropout->json() != 0) dropout->refuse("not supported");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const auto affix = model.find(key); affix && !affix->text().empty()) affix->refuse("not supported");
  }
}

}  // namespace

// One token of a word, as a node of a doubly linked list.
struct Bpe::Symbol {
  int32_t id;
  ByteRange range;
  int64_t previous = kNoNeighbour;
  int64_t next = kNoNeighbour;
};

// A merge of the symbol at `left` with the next, valid while the two still have the ids in `pair`.
struct Bpe::Candidate {
  Merge merge;
  int64_t left;
  uint64_t pair;

  bool operator>(const Candidate& other) const {
    return std::tie(merge.rank, left) > std::tie(other.merge.rank, other.left);
  }
};

Bpe::Bpe(const Part& model)
    : fuse_unknown_(model.flag("fuse_unk", false)), ignore_merges_(model.flag("ignore_merges", false)) {
  refuse_unsupported(model);
  read_vocabulary(model["vocab"]);
  read_merges(model["merges"]);
  if (const std::optional<Part> unknown = model.find("unk_token")) {
    unknown_id_ = vocabulary_.id_of(unknown->text());
    if (!unknown_id_) unknown->refuse(fmt::format("'{}' is not in the vocabulary", unknown->text()));
  }
  if (model.flag("byte_fallback", false)) {
    for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = vocabulary_.id_of(fmt::format("<0x{:02X}>", byte));
  }
  for (int32_t code = 0; code < kByteAlphabetLimit; ++code) {
    std::string letter;
    append_character(letter, code);
    alphabet_ids_[code] = vocabulary_.id_of(letter);
  }
}

void Bpe::read_vocabulary(const Part& vocab) {
  if (!vocab.json().is_object()) vocab.refuse("expected an object of tokens and their ids");
  vocabulary_.reserve(vocab.json().size());
  for (const auto& [token, id] : vocab.json().get_ref<const nlohmann::json::object_t&>()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kIdLimit) {
      vocab.refuse(fmt::format("the id of '{}' is not a whole number from 0 to {}", token, kIdLimit - 1));
    }
    vocabulary_.add(token, id.get<int32_t>());
  }
}

void Bpe::read_merges(const Part& merges) {
  if (!merges.json().is_array()) merges.refuse("expected an array");
  merges_.reserve(merges.json().size());
  int32_t rank = 0;
  const auto id_of = [&](std::string_view token) {
    const std::optional<int32_t> id = vocabulary_.id_of(token);
    if (!id) merges.refuse(fmt::format("merge {} needs '{}', which is not in the vocabulary", rank, token));
    return *id;
  };
  for (const nlohmann::json& entry : merges.json()) {
    const auto halves = merge_halves(entry);
    if (!halves) merges.refuse(fmt::format("merge {} is not a pair of tokens", rank));
    const auto [left, right] = *halves;
    const uint64_t pair = pair_key(id_of(left), id_of(right));
    merges_[pair] = {rank, id_of(std::string(left).append(right))};
    ++rank;
  }
}

void Bpe::encode(const Words& words, Encoding& encoding) const {
  const auto emit = [&](int32_t id, ByteRange range) {
    encoding.ids.push_back(id);
    encoding.ranges.push_back(words.source.origin(range));
  };
  const std::string_view text = words.source.text();
  std::vector<Symbol> symbols;
  std::vector<Candidate> heap;
  for (const ByteRange word : words.ranges) {
    if (const auto whole = ignore_merges_ ? vocabulary_.id_of(slice(text, word)) : std::nullopt) {
      emit(*whole, word);
      continue;
    }
    symbols.clear();
    split_into_symbols(text, word, symbols);
    merge(symbols, heap);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kMergedAway) emit(symbol.id, symbol.range);
    }
  }
}

// As in the `tokenizers` library, a character is dropped if it has no token, no byte fallback and no unknown token. A
// pending unknown token is emitted only at the next character that has its own token, or at the next unknown one
// without fuse_unk, or at the end of the word.
void Bpe::split_into_symbols(std::string_view text, ByteRange word, std::vector<Symbol>& symbols) const {
  ByteRange unknown;
  const auto flush_unknown = [&] {
    if (unknown.end > 0) symbols.push_back({*unknown_id_, unknown});
    unknown = {};
  };
  for (size_t at = word.begin; at < word.end;) {
    const auto [code, size] = character_at(text, at);
    const ByteRange character{at, at + size};
    at = character.end;
    if (const auto id = code < kByteAlphabetLimit ? alphabet_ids_[code] : vocabulary_.id_of(slice(text, character))) {
      flush_unknown();
      symbols.push_back({*id, character});
      continue;
    }
    const bool used_byte_fallback = append_byte_tokens(text, character, symbols);
    if (!used_byte_fallback && unknown_id_) {
      if (!fuse_unknown_) flush_unknown();
      unknown = {unknown.end > 0 ? unknown.begin : character.begin, character.end};
    }
  }
  flush_unknown();
}

bool Bpe::append_byte_tokens(std::string_view text, ByteRange character, std::vector<Symbol>& symbols) const {
  const std::string_view bytes = slice(text, character);
  if (!std::ranges::all_of(bytes, [&](unsigned char byte) { return byte_ids_[byte].has_value(); })) return false;
  for (const unsigned char byte : bytes) symbols.push_back({*byte_ids_[byte], character});
  return true;
}

// A heap makes this O(n log n), which matters because without a pre-tokenizer the whole text is one word.
void Bpe::merge(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const {
  const auto pair_at = [&](int64_t left) { return pair_key(symbols[left].id, symbols[symbols[left].next].id); };
  const auto link = [&](int64_t left, int64_t right) {
    if (left != kNoNeighbour) symbols[left].next = right;
    if (right != kNoNeighbour) symbols[right].previous = left;
    if (left == kNoNeighbour || right == kNoNeighbour) return;
    const auto found = merges_.find(pair_at(left));
    if (found == merges_.end()) return;
    heap.push_back({.merge = found->second, .left = left, .pair = found->first});
    std::push_heap(heap.begin(), heap.end(), std::greater());
  };

  for (int64_t right = 1; right < std::ssize(symbols); ++right) link(right - 1, right);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater());
    const Candidate best = heap.back();
    heap.pop_back();
    Symbol& left = symbols[best.left];
    if (left.next == kNoNeighbour || pair_at(best.left) != best.pair) continue;
    Symbol& right = symbols[left.next];
    left.id = best.merge.id;
    left.range.end = right.range.end;
    right.id = kMergedAway;
    link(best.left, right.next);
    link(left.previous, best.left);
  }
}

}  // namespace braid::text::tokenizer
