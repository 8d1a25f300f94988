#pragma once

#include <string>

#include "data/dataset.h"
#include "text/tokenizer.h"

namespace braid {

// The sample's text, or its ids where `tokenizer` is null, with the trained stretches coloured or in ⟦brackets⟧.
// Control characters other than newline and tab are spelt out, so a row cannot command the terminal.
std::string view_sample(Sample sample, const Tokenizer* tokenizer, bool colour);

}  // namespace braid
