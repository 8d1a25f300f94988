#pragma once

#include <string>
#include <string_view>

#include "data/dataset.h"
#include "text/tokenizer.h"

namespace braid::data {

// Spells out control characters other than newline and tab, so that a row cannot command the terminal.
std::string printable(std::string_view text);

// The sample's printable text, or its ids where `tokenizer` is null, with the trained stretches coloured or in
// ⟦brackets⟧.
std::string view_sample(Sample sample, const text::Tokenizer* tokenizer, bool colour);

}  // namespace braid::data
