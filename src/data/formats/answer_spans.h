#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/formats/chat_renderer.h"
#include "data/formats/row.h"
#include "text/text_format.h"

namespace braid::data {

struct AnswerSpan : text::ByteRange {
  int32_t end_of_turn;  // the token that it ends with
  bool reasoning_removed;
};

struct RenderedChat {
  std::string text;
  std::vector<AnswerSpan> answers;
};

// Finds the assistant turns with the given rising indices in the conversation's whole rendering: each from the end of
// its generation prompt through its end-of-turn token. It is an InputError if the template leaves out anything but
// earlier reasoning, or if a span cannot be told for certain.
RenderedChat render_with_spans(const ChatRenderer& renderer, std::span<const size_t> answers,
                               const text::TextFormat& format);

}  // namespace braid::data
