#pragma once

#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// A text gets an EOS, and an answer its template's end-of-turn token. This removes one that the row has spelt out at
// its end already, with any space after it, so that the model learns to stop once.
void remove_literal_endings(Row& row, const text::TextFormat& format);

}  // namespace braid::data
