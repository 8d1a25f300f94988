#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace braid::text::tokenizer {

// A two-way map between tokens and ids. Ids may have gaps.
class Vocabulary {
 public:
  void reserve(size_t tokens) { ids_.reserve(tokens); }

  void add(const std::string& token, int32_t id) {
    ids_[token] = id;
    if (id >= id_limit()) tokens_.resize(id + 1);
    tokens_[id] = token;
  }

  std::optional<int32_t> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // Returns an empty view for an id that has no token.
  std::string_view token_of(int32_t id) const { return id >= 0 && id < id_limit() ? tokens_[id] : std::string_view(); }

  int32_t count() const { return static_cast<int32_t>(ids_.size()); }
  int32_t id_limit() const { return static_cast<int32_t>(tokens_.size()); }

 private:
  struct ViewHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, int32_t, ViewHash, std::equal_to<>> ids_;
  std::vector<std::string> tokens_;
};

}  // namespace braid::text::tokenizer
