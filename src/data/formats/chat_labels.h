#pragma once

#include "data/formats/chat_sequences.h"

namespace braid::data {

// Tokenizes a sequence so that each answer follows the very tokens of its prompt. An answer whose first token would
// take in the end of its prompt is tokenized by itself, and later answers then need a sequence of their own.
// With `every_token`, all from `first_new` on is trained.
std::vector<LabelledTokens> label_sequence(const ChatSequence& sequence, const text::Tokenizer& tokenizer,
                                           bool every_token);

}  // namespace braid::data
