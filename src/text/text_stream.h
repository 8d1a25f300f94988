#pragma once

#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace braid::text {

// How many of the last bytes of `text` could be the start of `marker`.
size_t open_match_length(std::string_view text, std::string_view marker);

// Turns tokens into text as they come. What it gives is whole UTF-8, and never has to be taken back: it holds back an
// unfinished character, and what may yet become a stop string.
class TextStream {
 public:
  struct Rules {
    std::vector<std::string> stop{};         // the text ends before the first of these
    std::optional<int32_t> shown_special{};  // other special tokens give no text
    bool continues_text = false;
  };

  // The tokenizer must outlive this.
  TextStream(const Tokenizer& tokenizer, Rules rules)
      : tokenizer_(&tokenizer), rules_(std::move(rules)), starts_text_(!rules_.continues_text) {}

  std::string add(int32_t token);
  std::string finish();
  bool stopped() const { return stopped_; }

 private:
  std::string release(size_t unfinished_bytes, bool ends);

  const Tokenizer* tokenizer_;
  Rules rules_;
  std::string bytes_;
  std::string text_;
  bool starts_text_;
  bool stopped_ = false;
};

}  // namespace braid::text
