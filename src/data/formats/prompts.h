#pragma once

#include "data/formats/field.h"
#include "data/formats/row.h"
#include "text/text_format.h"

namespace braid::data {

// A row for a policy to complete. It may have any other fields, which are for rewards to read.
struct Prompt {
  Row asked;              // with no answer, and before PromptRule has given it its format
  std::string reference;  // the row's own answer, if it has one

  // As a reward sees it: messages or a text, as the row has it. One that was given a system turn is messages.
  Json for_rewards(const Json& row, const text::TextFormat& format) const;
};

Prompt recognise_prompt(Json row);
// The prompt of a row that has it in a field of its own.
std::optional<Row> stated_prompt(const Field& row);

std::vector<int32_t> prompt_tokens(const text::TextFormat& format, const Row& asked);
// With the tokenizer's BOS.
std::vector<int32_t> plain_prompt_tokens(const text::TextFormat& format, std::string_view text);
// Through the template's generation prompt, and then `answer_start`. A request may bring `variables` of its own.
std::vector<int32_t> chat_prompt_tokens(const text::TextFormat& format, const Conversation& chat,
                                        std::string_view answer_start = "", const Json* variables = nullptr);

}  // namespace braid::data
