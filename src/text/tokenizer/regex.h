#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/part.h"

struct pcre2_real_code_8;

namespace braid::text::tokenizer {

// A PCRE2 pattern, JIT-compiled where the system allows it. Safe to share between threads. Texts must be valid UTF-8,
// which is not checked again here.
class Regex {
 public:
  explicit Regex(std::string pattern);

  // Reads {"String": ...} or {"Regex": ...}. The latter is in Oniguruma's syntax, which the `tokenizers` library uses.
  explicit Regex(const Part& pattern);

  // Compiles a user's pattern in PCRE2's own syntax, where ^ and $ match only at the ends of the text. Throws
  // InputError if the pattern is invalid.
  static Regex from_user_pattern(std::string pattern);
  static Regex literal(std::string_view text);

  bool found_in(std::string_view text) const;

  // Appends the matches, from left to right.
  void find_all(std::string_view text, std::vector<ByteRange>& matches) const;

 private:
  Regex() = default;

  // Returns PCRE2's error message, or nullopt on success. `multiline` makes ^ and $ match at line ends, as they always
  // do in Oniguruma.
  std::optional<std::string> compile(bool multiline = true);
  std::optional<ByteRange> find(std::string_view text, size_t from) const;

  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace braid::text::tokenizer
