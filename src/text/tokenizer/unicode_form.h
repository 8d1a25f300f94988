#pragma once

#include "text/tokenizer/aligned_text.h"

namespace braid::text::tokenizer {

// NFC, NFD, NFKC or NFKD.
struct UnicodeForm {
  bool composed;
  bool compatibility;
};

// Where a letter and its marks change, every byte of the result comes from all of them.
AlignedText to_form(const AlignedText& input, UnicodeForm form);

}  // namespace braid::text::tokenizer
