#include "data/formats/prompt_rule.h"

#include <algorithm>

#include "data/formats/pairs.h"
#include "data/formats/row_parts.h"
#include "data/formats/tokenize_row.h"

namespace braid::data {
namespace {

// The unknown token is special too, so a token counts only if the text literally contains it.
bool holds_special_token(const text::Tokenizer& tokenizer, std::string_view text) {
  return std::ranges::any_of(tokenizer.ids_of(text), [&](int32_t id) {
    return tokenizer.is_special(id) && text.find(trim(tokenizer.bytes_of(id))) != std::string_view::npos;
  });
}

// Copies only the column names and the few values that PromptRule reads, since a row may be large.
Field fields_for_prompt_rule(const Json& row) {
  Json fields = Json::object();
  for (const auto& [key, value] : row.items()) {
    const std::string name = fold_name(key);
    const bool is_read = name == "instruction" || std::ranges::count(kChatFields, name) > 0;
    fields[key] = is_read || value.is_null() ? value : Json(true);
  }
  return Field(std::move(fields));
}

}  // namespace

PromptRule::PromptRule(const text::TextFormat* text, Json& row) : text_(text) {
  if (text == nullptr || !row.is_object()) return;
  const Field fields = fields_for_prompt_rule(row);
  prompt_is_implied_ = !has_column(row, {"prompt"}) && has_pair(fields);
  if (uses_alpaca()) instruction_ = fields.text_of({"instruction"});
  const auto is_filled = [&](std::string_view name) { return find_filled(fields, {name}).has_value(); };
  if (std::ranges::none_of(kChatFields, is_filled) || !has_column(row, {"completion", "response", "answer", "output"}))
    return;
  for (auto& [key, value] : row.get_ref<Json::object_t&>()) {
    if (fold_name(key) != "prompt" || !value.is_string()) continue;
    const std::string prompt = value.get<std::string>();
    if (!prompt.empty() && is_user_turn(*text, prompt))
      value = Json::array({Json{{"role", "user"}, {"content", prompt}}});
  }
}

// Rewrites a single exchange with the Alpaca template. The user turn holds the instruction, a newline and the input.
std::optional<PlainText> PromptRule::in_alpaca_template(const Conversation& chat) const {
  const Turn& question = chat.turns.front();
  const bool is_one_exchange = chat.turns.size() == 1 || (chat.turns.size() == 2 && chat.turns.back().is_answer());
  if (instruction_.empty() || fold_name(question.field) != "instruction" || !is_one_exchange || !chat.tools.is_null() ||
      !question.content.starts_with(instruction_))
    return std::nullopt;
  if (!question.images.empty()) throw InputError("alpaca_prompt has no place for an image");
  const size_t input_begins = std::min(instruction_.size() + 1, question.content.size());
  return PlainText{.field = chat.field,
                   .prompt = text::alpaca_prompt(instruction_, question.content.substr(input_begins)),
                   .completion = chat.turns.size() == 2 ? chat.turns.back().content : ""};
}

Row PromptRule::apply(Row row, bool has_answer, DataReport& report) const {
  if (text_ == nullptr) return row;
  if (const auto* chat = std::get_if<Conversation>(&row)) {
    if (std::optional<PlainText> worded = in_alpaca_template(*chat)) row = std::move(*worded);
  }
  if (auto* plain = std::get_if<PlainText>(&row); plain != nullptr && !plain->prompt.empty() && !prompt_is_implied_) {
    if (uses_alpaca() && plain->prompt.starts_with(text::kAlpacaPrefix)) {
      report.alpaca_prompts = 1;
      report.alpaca_inputs = plain->prompt.find(text::kAlpacaInputHeading) != std::string::npos ? 1 : 0;
    } else if (is_user_turn(*text_, plain->prompt)) {
      row = as_exchange(std::move(*plain), has_answer);
    } else if (text_->chat_template && holds_special_token(text_->tokenizer, plain->prompt)) {
      report.rendered_prompts = 1;
    } else {
      report.plain_prompts = 1;
    }
  }
  if (auto* chat = std::get_if<Conversation>(&row)) {
    report.chats = 1;
    if (const auto& system_prompt = text_->defaults.system_prompt) {
      const bool added = add_system_turn(*chat, *system_prompt);
      report.chats_given_system = added ? 1 : 0;
      report.chats_with_own_system = added ? 0 : 1;
    }
  }
  return row;
}

Conversation as_exchange(PlainText plain, bool has_answer) {
  Conversation chat{.field = plain.field, .prompt_turns = 1};
  chat.turns.push_back({.field = "prompt", .role = "user", .content = std::move(plain.prompt)});
  if (has_answer)
    chat.turns.push_back({.field = plain.field, .role = "assistant", .content = std::move(plain.completion)});
  return chat;
}

bool is_user_turn(const text::TextFormat& text, std::string_view prompt) {
  if (text.prompt_format != "auto") return text.prompt_format == "chat";
  return text.chat_template && !text.defaults.plain_strings && !holds_special_token(text.tokenizer, prompt);
}

text::PromptDefaults defaults_after_training(const text::TextFormat& text, const DataReport& report) {
  // Documents and pre-tokenized rows teach no prompt format, so the model keeps its stored one.
  const bool has_chats = report.chats + report.rendered_prompts > 0;
  if (!has_chats && report.plain_prompts + report.alpaca_prompts == 0) {
    text::PromptDefaults defaults = text.stored_defaults;
    defaults.variables = text.defaults.variables;
    return defaults;
  }
  text::PromptDefaults defaults{.variables = text.defaults.variables,
                                .plain_strings = report.plain_prompts > 0,
                                .alpaca_rows = report.alpaca_prompts > 0};
  if (has_chats) {
    if (report.chats > 0) defaults.system_prompt = text.defaults.system_prompt;
    return defaults;
  }
  defaults.layout = report.alpaca_prompts >= report.plain_prompts ? "alpaca" : "plain";
  defaults.text_prefix = text::text_prefix_of(text.tokenizer);
  defaults.splits_input = defaults.layout == "alpaca" && 2 * report.alpaca_inputs > report.alpaca_prompts;
  return defaults;
}

}  // namespace braid::data
