#pragma once

#include "data/formats/answer_spans.h"

namespace braid::data {

// A text in which each answer follows exactly the prompt that generation would give it.
struct ChatSequence : RenderedChat {
  size_t first_new = 0;  // the bytes before this repeat turns that an earlier sequence holds
};

struct SequenceOptions {
  bool one_sequence = false;  // keep an answer as the history renders it, if that loses nothing and its prompt is right
  bool every_turn = false;    // also include the turns after the last answer
};

// Returns the sequences that train the assistant turns in `answers` (ascending indices). There is one sequence, unless
// the template renders a turn differently once others follow it.
std::vector<ChatSequence> chat_sequences(const Conversation& chat, std::span<const size_t> answers,
                                         const text::TextFormat& format, SequenceOptions options);

}  // namespace braid::data
