#pragma once

#include "data/formats/field.h"
#include "data/formats/row.h"
#include "text/text_format.h"

namespace braid::data {

// A row for the policy to complete. It may have any other fields, which rewards can read.
struct Prompt {
  Row asked;              // the row without its answer, before PromptRule has formatted it
  std::string reference;  // the row's own answer, if it has one

  // Returns the prompt as a reward sees it: messages or text, as the row has it. A prompt that was given a system turn
  // is always messages.
  Json for_rewards(const Json& row, const text::TextFormat& format) const;
};

Prompt recognise_prompt(Json row);
// Returns the prompt of a row that has it in a field of its own, or nullopt.
std::optional<Row> stated_prompt(const Field& row);

std::vector<int32_t> prompt_tokens(const text::TextFormat& format, const Row& asked);
// Tokenizes a plain-text prompt, with the tokenizer's BOS.
std::vector<int32_t> plain_prompt_tokens(const text::TextFormat& format, std::string_view text);
// Tokenizes the chat through the template's generation prompt, followed by `answer_start`.
std::vector<int32_t> chat_prompt_tokens(const text::TextFormat& format, const Conversation& chat,
                                        std::string_view answer_start = "");

}  // namespace braid::data
