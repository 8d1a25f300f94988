#include "data/formats/prompts.h"

#include <algorithm>

#include "data/dataset.h"
#include "data/formats/chat_renderer.h"
#include "data/formats/pairs.h"
#include "data/formats/prompt_rule.h"
#include "data/formats/row_images.h"
#include "data/formats/row_parts.h"
#include "data/formats/turns.h"

namespace braid::data {

namespace {

std::string stated_reference(const Field& row) {
  const auto answer = first_filled(
      row, {"answer", "ground_truth", "solution", "response", "output", "completion", "reference", "target"});
  if (!answer) return "";
  const Json& value = answer->value();
  const Json& text = value.is_array() && value.back().contains("content") ? value.back()["content"] : value;
  return text.is_string() ? text.get<std::string>() : to_spaced_line(text);
}

// Removes the final answer from the row, and keeps its text as the reference.
Prompt without_answer(Row row) {
  std::string reference;
  if (auto* chat = std::get_if<Conversation>(&row); chat != nullptr && chat->turns.back().is_answer()) {
    if (chat->turns.size() == 1) throw InputError("field {}: has an answer, and no prompt before it", chat->field);
    reference = std::move(chat->turns.back().content);
    chat->turns.pop_back();
  } else if (auto* plain = std::get_if<PlainText>(&row)) {
    reference.swap(plain->completion);
  } else if (auto* ids = std::get_if<LabelledTokens>(&row); ids != nullptr && ids->labels != ids->tokens) {
    const auto is_trained = [](int32_t label) { return label != kNoLabel; };
    ids->tokens.resize(std::find_if(ids->labels.begin() + 1, ids->labels.end(), is_trained) - ids->labels.begin());
  }
  return {std::move(row), std::move(reference)};
}

Row implied_prompt(const Field& row) {
  if (const auto ids = row.find({"input_ids"})) return read_tokens(row, *ids);
  if (has_pair(row)) return recognise_pair(row.value())[0];
  throw InputError("{}, and needs one of these, not empty: prompt; question; instruction; messages; input_ids",
                   list_fields(row));
}

// An empty column counts too, so that all rows of a table are read alike.
bool has_chat_column(const Field& row) {
  return std::ranges::any_of(kChatFields, [&](std::string_view name) { return has_column(row.value(), {name}); });
}

// Returns the row's chat or pair, if the string prompt only repeats its question, as it does in many files.
std::optional<Row> chat_that_asks(const Field& row, const PlainText& plain) {
  if (has_pair(row)) return recognise_pair(row.value())[0];
  const auto messages = first_filled(row, {"messages", "conversations"});
  if (!messages) return std::nullopt;
  Conversation chat = conversation(row, *messages, read_turns(*messages));
  const auto repeats = [&](const Turn& turn) { return trim(turn.content) == trim(plain.prompt); };
  return std::ranges::any_of(chat.turns, repeats) ? std::optional<Row>(std::move(chat)) : std::nullopt;
}

Prompt prompt_in(const Field& row) {
  std::optional<Row> stated = stated_prompt(row);
  if (!stated) return without_answer(implied_prompt(row));
  if (const auto* plain = std::get_if<PlainText>(&*stated))
    return without_answer(chat_that_asks(row, *plain).value_or(*stated));
  return find_filled(row, {"prompt"}) ? Prompt{std::move(*stated)} : without_answer(std::move(*stated));
}

}  // namespace

Json Prompt::for_rewards(const Json& row, const text::TextFormat& format) const {
  if (const auto* ids = std::get_if<LabelledTokens>(&asked)) return format.tokenizer.decode(ids->tokens, false);
  Json fields = row;
  DataReport report;
  const Row prompted = PromptRule(&format, fields).without_answer(asked, report);
  const bool has_added_turn = report.chats_given_system > 0;
  if (const auto* plain = std::get_if<PlainText>(&asked); plain != nullptr && !has_added_turn) return plain->prompt;
  const std::vector<Turn>& turns = std::get<Conversation>(has_added_turn ? prompted : asked).turns;
  Json messages = Json::array();
  for (const Turn& turn : turns)
    messages.push_back(
        {{"role", turn.role}, {"content", turn.images.empty() ? Json(turn.content) : parts_with_images(turn.content)}});
  // A row's own messages keep all their keys. They are the last turns, after any system turn or history.
  const Json* given = find_member(row, "prompt");
  if (given == nullptr || !given->is_array() || given->empty()) return messages;
  if (turns.front().field.starts_with("prompt[")) return *given;
  const auto is_own = [](const Turn& turn) { return turn.field.starts_with("prompt["); };
  messages.erase(messages.begin() + (std::ranges::find_if(turns, is_own) - turns.begin()), messages.end());
  messages.insert(messages.end(), given->begin(), given->end());
  return messages;
}

std::optional<Row> stated_prompt(const Field& row) {
  if (const auto prompt = find_filled(row, {"prompt"})) {
    if (prompt->value().is_array()) return conversation(row, *prompt, read_turns(*prompt));
    if (has_chat_column(row)) return conversation(row, *prompt, {text_turn("user", *prompt)});
    return PlainText{.field = prompt->path(), .prompt = prompt->text()};
  }
  if (const auto messages = first_filled(row, {"messages", "conversations", "conversation"}))
    return conversation(row, *messages, read_turns(*messages));
  if (const auto question = first_filled(row, {"question", "instruction"}))
    return conversation(row, *question, {question_turn(row, *question)});
  // An `input` beside these columns is a test case's input, which the model must not see.
  if (const auto problem = first_filled(row, {"problem", "query"}))
    return conversation(row, *problem, {text_turn("user", *problem)});
  const auto input = find_filled(row, {"input"});
  if (!input) return std::nullopt;
  if (!input->value().is_object()) return conversation(row, *input, {text_turn("user", *input)});
  // This is OpenAI's format, in which `input` holds the messages and the tools.
  return conversation(*input, *input, read_turns(input->get({"messages"})));
}

Prompt recognise_prompt(Json json) {
  const Field row(std::move(json));
  refuse_media(row);
  Prompt prompt = prompt_in(row);
  if (std::string reference = stated_reference(row); !reference.empty()) prompt.reference = std::move(reference);
  return prompt;
}

std::vector<int32_t> prompt_tokens(const text::TextFormat& format, const Row& asked) {
  if (const auto* plain = std::get_if<PlainText>(&asked)) return plain_prompt_tokens(format, plain->prompt);
  if (const auto* ids = std::get_if<LabelledTokens>(&asked)) return ids->tokens;
  return chat_prompt_tokens(format, std::get<Conversation>(asked));
}

std::vector<int32_t> plain_prompt_tokens(const text::TextFormat& format, std::string_view text) {
  std::vector<int32_t> ids = format.tokenizer.ids_of(text);
  const std::vector<int32_t>& prefix = format.tokenizer.prefix_ids();
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return ids;
}

std::vector<int32_t> chat_prompt_tokens(const text::TextFormat& format, const Conversation& chat,
                                        std::string_view answer_start) {
  if (!format.chat_template) throw InputError("the model has no chat template; name a file with one in chat_template");
  std::vector<int32_t> tokens =
      format.tokenizer.ids_of(ChatRenderer(*format.chat_template, chat).render(chat.turns, true).append(answer_start));
  identify_image_tokens(tokens, chat, format);
  return tokens;
}

}  // namespace braid::data
