#pragma once

#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// Braid appends an EOS to a text, and the template appends an end-of-turn token to an answer. This removes such a
// token, and any space after it, if the row already ends with it, so that the model learns to stop once.
void remove_literal_endings(Row& row, const text::TextFormat& format);

}  // namespace braid::data
