#pragma once

#include "data/data_report.h"
#include "data/formats/row.h"
#include "text/text_format.h"

namespace braid::data {

// The one rule, for every task and command, that decides how a row's prompt reaches the model: as a chat, as plain
// text or in Alpaca's words, and with which system turn.
class PromptRule {
 public:
  // `text` is null for a model with no tokenizer. Where the row has a system prompt, history or tools, its string
  // prompt is rewritten as a user's turn, so construct the rule before the row's shape is told.
  PromptRule(const text::TextFormat* text, Json& row);

  // Whether an Alpaca row is to be read by recognise_with_alpaca_prompt.
  bool uses_alpaca() const { return text_ != nullptr && text_->defaults.alpaca_rows; }

  // Each takes what the row was read as, and counts its format in the report of that one row.
  Row with_answer(Row row, DataReport& report) const { return apply(std::move(row), true, report); }
  Row without_answer(Row row, DataReport& report) const { return apply(std::move(row), false, report); }

 private:
  Row apply(Row row, bool has_answer, DataReport& report) const;
  std::optional<PlainText> in_alpaca_words(const Conversation& chat) const;

  const text::TextFormat* text_;
  bool prompt_is_implied_ = false;  // it is only what the two sides of a pair begin with
  std::string instruction_;         // under alpaca_prompt
};

// Whether a prompt that is a string becomes a user's turn.
bool is_user_turn(const text::TextFormat& text, std::string_view prompt);

// What an export needs so as to prompt the model as the rows of this report did.
text::PromptDefaults defaults_after_training(const text::TextFormat& text, const DataReport& report);

}  // namespace braid::data
