#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/part.h"

struct pcre2_real_code_8;

namespace braid::text::tokenizer {

// A PCRE2 pattern, compiled to machine code where the system allows that. Safe to share between threads.
// Texts must be UTF-8: they are not checked again.
class Regex {
 public:
  explicit Regex(std::string pattern);

  // {"String": ...} or {"Regex": ...}, the latter in Oniguruma's syntax, which `tokenizers` uses.
  explicit Regex(const Part& pattern);

  // In PCRE2's own syntax, where ^ and $ are the text's ends. An InputError if it is none.
  static Regex of_user(std::string pattern);
  static Regex literal(std::string_view text);

  bool found_in(std::string_view text) const;

  // Appends the matches, from left to right.
  void find_all(std::string_view text, std::vector<ByteRange>& matches) const;

 private:
  Regex() = default;

  // The library's complaint, or nothing. In Oniguruma, ^ and $ always match at line ends.
  std::optional<std::string> compile(bool by_lines = true);
  std::optional<ByteRange> find(std::string_view text, size_t from) const;

  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace braid::text::tokenizer
