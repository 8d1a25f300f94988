#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/regex.h"
#include "text/tokenizer/utf8.h"

namespace braid::text::tokenizer {
namespace {

uint64_t edge(size_t node, unsigned char byte) {
  return node << 8 | byte;
}

// character_after and character_before return an empty view at the ends of the text.
std::string_view character_after(std::string_view text, size_t at) {
  return text.substr(at, at < text.size() ? character_at(text, at).size : 0);
}

std::string_view character_before(std::string_view text, size_t at) {
  size_t begin = at == 0 ? 0 : at - 1;
  while (begin > 0 && is_utf8_continuation(text[begin])) --begin;
  return text.substr(begin, at - begin);
}

bool is_space(std::string_view character) {
  static const Regex space(R"(\p{White_Space})");
  return space.found_in(character);
}

bool is_in_word(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.found_in(character);
}

bool touches_word(std::string_view text, ByteRange range) {
  return is_in_word(character_before(text, range.begin)) || is_in_word(character_after(text, range.end));
}

}  // namespace

AddedToken::AddedToken(const Part& part)
    : content(part["content"].text()),
      special(part.flag("special", false)),
      normalized(part.flag("normalized", !special)),
      single_word(part.flag("single_word", false)),
      lstrip(part.flag("lstrip", false)),
      rstrip(part.flag("rstrip", false)) {}

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  size_t node = 0;
  for (const char byte : token.content) {
    const size_t new_node = children_.size() + 1;
    const auto child = children_.try_emplace(edge(node, byte), new_node).first;
    node = child->second;
  }
  tokens_.insert_or_assign(node, token);
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text, size_t begin) const {
  if (!first_bytes_[static_cast<unsigned char>(text[begin])]) return nullptr;
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const char byte : text.substr(begin)) {
    const auto child = children_.find(edge(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) longest = &token->second;
  }
  return longest;
}

std::vector<Section> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Section> sections;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at(text, at);
    if (token == nullptr) {
      ++at;
      continue;
    }
    ByteRange range{at, at + token->content.size()};
    at = range.end;
    if (token->single_word && touches_word(text, range)) continue;
    if (token->lstrip) {
      range.begin = std::max(range.begin, done);
      while (range.begin > done && is_space(character_before(text, range.begin))) {
        range.begin -= character_before(text, range.begin).size();
      }
    }
    if (token->rstrip) {
      range.end = std::max(range.end, done);
      while (is_space(character_after(text, range.end))) range.end += character_after(text, range.end).size();
    }
    // A whitespace token can lie entirely within the whitespace that the previous token absorbed.
    if (range.begin >= range.end) continue;
    if (done < range.begin) sections.push_back({{done, range.begin}, std::nullopt});
    sections.push_back({range, token->id});
    done = range.end;
  }
  if (done < text.size()) sections.push_back({{done, text.size()}, std::nullopt});
  return sections;
}

}  // namespace braid::text::tokenizer
