#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// Turns the vocabulary's token strings back into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const std::optional<Part>& part);

  std::string decode(Tokens tokens) const;
  // Returns the bytes that one token adds to a text, which may be part of a character.
  std::string bytes_of(const std::string& token, bool starts_text) const;

 private:
  std::vector<Step> steps_;
  std::string separator_;
  bool byte_level_ = false;
  bool byte_fallback_ = false;
};

}  // namespace braid::text::tokenizer
