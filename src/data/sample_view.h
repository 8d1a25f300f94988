#pragma once

#include <string>
#include <string_view>

#include "data/dataset.h"
#include "text/tokenizer.h"

namespace braid::data {

// Escapes control characters other than newline and tab, so that a row cannot send commands to the terminal.
std::string printable(std::string_view text);

// Returns the sample's printable text, or its token ids if `tokenizer` is null, with the trained spans coloured or in
// ⟦brackets⟧.
std::string view_sample(Sample sample, const text::Tokenizer* tokenizer, bool colour);

}  // namespace braid::data
