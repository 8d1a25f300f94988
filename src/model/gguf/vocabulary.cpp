#include "model/gguf/vocabulary.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/log.h"

namespace braid::gguf {
namespace {

using text::tokenizer::Part;

// Older files write "left right", newer ones ["left", "right"].
std::pair<std::string, std::string> halves_of(const nlohmann::json& merge) {
  if (merge.is_array()) return {merge[0].get<std::string>(), merge[1].get<std::string>()};
  const auto& line = merge.get_ref<const std::string&>();
  return {line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1)};
}

void read_tokens(Vocabulary& vocabulary, const Part& file, const text::Tokenizer& tokenizer) {
  const auto set = [&](int32_t id, const std::string& token, TokenType type) {
    if (vocabulary.types[id] != kUnused && vocabulary.tokens[id] != token)
      file.refuse(fmt::format("'{}' and '{}' both have the id {}", vocabulary.tokens[id], token, id));
    vocabulary.tokens[id] = token;
    vocabulary.types[id] = type;
  };
  const Part own = file["model"]["vocab"];
  for (const auto& [token, id] : own.json().get_ref<const nlohmann::json::object_t&>())
    set(id.get<int32_t>(), token, kNormal);
  const std::optional<Part> added = file.find("added_tokens");
  for (const Part& item : added ? added->items() : std::vector<Part>()) {
    const std::string token = item["content"].text();
    if (token.empty()) continue;
    const int32_t id = *tokenizer.id_of(token);
    set(id, token, tokenizer.is_special(id) ? kControl : kUserDefined);
  }
}

// llama.cpp needs a distinct token for every row of the embedding.
void name_unused_rows(Vocabulary& vocabulary, const text::Tokenizer& tokenizer) {
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    if (vocabulary.types[id] != kUnused) continue;
    std::string& name = vocabulary.tokens[id];
    name = fmt::format("[PAD{}]", id);
    while (tokenizer.id_of(name)) name += '_';
  }
}

void mark_fallback_tokens(Vocabulary& vocabulary, const Part& model, const text::Tokenizer& tokenizer) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token = fmt::format("<0x{:02X}>", byte);
    const std::optional<int32_t> id = tokenizer.id_of(token);
    if (!id) model["vocab"].refuse(fmt::format("llama.cpp needs a token for every byte, and {} is missing", token));
    vocabulary.types[*id] = kByte;
  }
  if (const std::optional<Part> unknown = model.find("unk_token")) {
    const int32_t id = *tokenizer.id_of(unknown->text());
    if (tokenizer.is_added(id)) vocabulary.types[id] = kUnknown;
  }
}

bool joins_two_tokens(std::string_view token, const text::Tokenizer& tokenizer) {
  for (size_t cut = 1; cut < token.size(); ++cut) {
    if (tokenizer.id_of(token.substr(0, cut)) && tokenizer.id_of(token.substr(cut))) return true;
  }
  return false;
}

// llama.cpp merges the adjacent pair that forms the highest-scoring token, so a score is the negated merge rank.
void score_by_merges(Vocabulary& vocabulary, const Part& merges, const text::Tokenizer& tokenizer) {
  const float no_merge_score = -static_cast<float>(merges.json().size());
  vocabulary.scores.assign(vocabulary.tokens.size(), no_merge_score);
  for (int32_t rank = 0; const nlohmann::json& merge : merges.json()) {
    const auto [left, right] = halves_of(merge);
    float& score = vocabulary.scores[*tokenizer.id_of(left + right)];
    score = std::max(score, static_cast<float>(-rank));
    ++rank;
  }
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    if (vocabulary.types[id] != kNormal || vocabulary.scores[id] != no_merge_score) continue;
    if (!joins_two_tokens(vocabulary.tokens[id], tokenizer)) continue;
    log::warn("llama.cpp will use tokens that no merge makes, such as '{}', so some ids will differ",
              vocabulary.tokens[id]);
    return;
  }
}

}  // namespace

Vocabulary read_vocabulary(const Part& file, const text::Tokenizer& tokenizer, const TokenizerKind& kind,
                           int64_t rows) {
  if (tokenizer.size() > rows) {
    file.refuse(fmt::format("it has {} tokens, and the model's vocab_size is {}; llama.cpp needs a row for each",
                            tokenizer.size(), rows));
  }
  Vocabulary vocabulary;
  vocabulary.tokens.resize(rows);
  vocabulary.types.assign(rows, kUnused);
  read_tokens(vocabulary, file, tokenizer);
  name_unused_rows(vocabulary, tokenizer);

  const Part merges = file["model"]["merges"];
  if (kind.is_byte_level()) {
    for (const nlohmann::json& merge : merges.json()) {
      const auto [left, right] = halves_of(merge);
      vocabulary.merges.push_back(fmt::format("{} {}", left, right));
    }
  } else {
    mark_fallback_tokens(vocabulary, file["model"], tokenizer);
    score_by_merges(vocabulary, merges, tokenizer);
  }
  return vocabulary;
}

}  // namespace braid::gguf
