#pragma once

#include "data/data_report.h"
#include "data/formats/row.h"
#include "text/text_format.h"

namespace braid::data {

// Decides, for every task and command, how a row's prompt reaches the model: as a chat, as plain text or in the Alpaca
// prompt template, and with which system turn.
class PromptRule {
 public:
  // `text` is null for a model with no tokenizer. If the row has a system prompt, history or tools, its string prompt
  // is rewritten as a user turn, so construct the rule before recognising the row's shape.
  PromptRule(const text::TextFormat* text, Json& row);

  // Whether an Alpaca row is to be read by recognise_with_alpaca_prompt.
  bool uses_alpaca() const { return text_ != nullptr && text_->defaults.alpaca_rows; }

  // Each formats a recognised row, and records the chosen format in that one row's report.
  Row with_answer(Row row, DataReport& report) const { return apply(std::move(row), true, report); }
  Row without_answer(Row row, DataReport& report) const { return apply(std::move(row), false, report); }

 private:
  Row apply(Row row, bool has_answer, DataReport& report) const;
  std::optional<PlainText> in_alpaca_template(const Conversation& chat) const;

  const text::TextFormat* text_;
  bool prompt_is_implied_ = false;  // whether the prompt is only the common prefix of a pair's two sides
  std::string instruction_;         // set only under alpaca_prompt
};

// Whether a prompt that is a string becomes a user's turn.
bool is_user_turn(const text::TextFormat& text, std::string_view prompt);

// Returns the defaults that an export needs in order to prompt the model as the rows in this report did.
text::PromptDefaults defaults_after_training(const text::TextFormat& text, const DataReport& report);

// Returns the prompt as a user turn, and with `has_answer` the completion as the reply.
Conversation as_exchange(PlainText plain, bool has_answer);

}  // namespace braid::data
