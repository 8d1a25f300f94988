#pragma once

#include "text/tokenizer/aligned_text.h"

namespace braid::text::tokenizer {

// NFC, NFD, NFKC or NFKD.
struct UnicodeForm {
  bool composed;
  bool compatibility;
};

// Applies Unicode normalisation. If a letter and its combining marks change, each output byte maps back to all of them.
AlignedText to_form(const AlignedText& input, UnicodeForm form);

}  // namespace braid::text::tokenizer
