#pragma once

#include "data/formats/answer_spans.h"

namespace braid::data {

// A text in which each answer follows exactly the prompt that generation would give it.
struct ChatSequence : RenderedChat {
  size_t first_new = 0;  // the bytes before this repeat turns that an earlier sequence holds
};

struct SequenceWishes {
  bool one_sequence = false;  // an answer keeps its form in the history, if that loses nothing and its prompt is right
  bool every_turn = false;    // the turns after the last answer are needed too
};

// The sequences that train the assistant turns with the given rising indices. There is one, unless the template writes
// a turn differently once others follow it.
std::vector<ChatSequence> chat_sequences(const Conversation& chat, std::span<const size_t> answers,
                                         const text::TextFormat& format, SequenceWishes wishes);

}  // namespace braid::data
