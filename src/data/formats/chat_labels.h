#pragma once

#include "data/formats/chat_sequences.h"

namespace braid::data {

// Tokenizes a sequence so that each answer follows exactly the tokens that its prompt has at generation time. An answer
// whose first token would merge with the end of its prompt is tokenized separately, and later answers then need a
// sequence of their own. With `every_token`, everything from `first_new` on is trained.
std::vector<LabelledTokens> label_sequence(const ChatSequence& sequence, const text::Tokenizer& tokenizer,
                                           bool every_token);

}  // namespace braid::data
