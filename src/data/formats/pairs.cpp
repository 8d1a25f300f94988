#include "data/formats/pairs.h"

#include <algorithm>

#include "data/formats/prompts.h"
#include "data/formats/row_parts.h"
#include "data/formats/turns.h"

namespace braid::data {

namespace {

using Sides = std::array<Field, 2>;

std::optional<Field> find_rejected(const Field& row) {
  return row.find({"rejected", "rejected_messages", "non_preferred_output", "rejected_response"});
}

Sides sides_of(const Field& row) {
  const std::optional<Field> rejected = find_rejected(row);
  std::optional<Field> chosen = row.find({"chosen", "chosen_messages", "preferred_output", "chosen_response"});
  // In ms-swift's format, the chosen answer is the last turn of `messages`.
  if (!chosen && rejected && fold_name(rejected->path()).starts_with("rejected_")) chosen = row.find({"messages"});
  if (!chosen || !rejected)
    throw InputError("field {}: is missing or null, and a preference pair needs it; {}", chosen ? "rejected" : "chosen",
                     list_fields(row));
  return {*chosen, *rejected};
}

[[noreturn]] void refuse_missing_prompt(const Sides& sides) {
  sides[0].fail("the row has no prompt, and this and {} do not begin with the same one", sides[1].path());
}

std::array<Row, 2> text_pair(const Sides& sides, const PlainText* stated) {
  std::string prompt = stated != nullptr ? stated->prompt : "";
  std::array texts{sides[0].text(), sides[1].text()};
  if (stated == nullptr) {
    size_t shared = std::ranges::mismatch(texts[0], texts[1]).in1 - texts[0].begin();
    // A word's token includes the space before it, so that space goes to the completion.
    if (shared > 0 && texts[0][shared - 1] == ' ') --shared;
    if (shared == 0) refuse_missing_prompt(sides);
    prompt = texts[0].substr(0, shared);
  }
  // Some files repeat the prompt before both answers.
  if (texts[0].starts_with(prompt) && texts[1].starts_with(prompt)) {
    for (std::string& text : texts) text.erase(0, prompt.size());
  }
  return {PlainText{sides[0].path(), prompt, texts[0]}, PlainText{sides[1].path(), prompt, texts[1]}};
}

bool same_turn(const Turn& a, const Turn& b) {
  return a.role == b.role && a.content == b.content && a.reasoning == b.reasoning &&
         std::ranges::equal(a.tool_calls, b.tool_calls, {}, &ToolCall::call, &ToolCall::call);
}

std::vector<Turn> turns_in(const Field& side) {
  if (side.value().is_array()) return read_turns(side);
  return {side.value().is_object() ? read_turn(side) : text_turn("assistant", side)};
}

// Builds the chat for one side of a pair. A side is either an answer, or a whole chat that repeats the prompt.
Conversation chat_of_side(const Field& row, const Field& side, const Conversation& prompt) {
  std::vector<Turn> turns = turns_in(side);
  Conversation chat = prompt;
  if (turns.front().is_answer()) {
    std::ranges::move(turns, std::back_inserter(chat.turns));
  } else {
    chat = conversation(row, side, std::move(turns));
    if (chat.tools.is_null()) chat.tools = prompt.tools;
    for (const Turn& asked : prompt.turns) {
      const auto repeats = [&](const Turn& turn) {
        return turn.role == asked.role && trim(turn.content) == trim(asked.content);
      };
      if (!asked.is_answer() && std::ranges::none_of(chat.turns, repeats))
        side.fail("is a whole chat, and lacks what {} says; keep the prompt in one of them", asked.field);
    }
  }
  chat.field = side.path();
  return chat;
}

std::array<Row, 2> chat_pair(const Field& row, const Sides& sides, std::optional<Row> stated) {
  Conversation prompt;
  if (const auto* text = stated ? std::get_if<PlainText>(&*stated) : nullptr) {
    prompt.turns.push_back({.field = text->field, .role = "user", .content = text->prompt});
  } else if (stated) {
    prompt = std::get<Conversation>(std::move(*stated));
    // `messages` beside a pair is often the chosen chat again.
    if (prompt.turns.back().is_answer() && !find_filled(row, {"prompt"})) prompt.turns.pop_back();
  }
  Conversation chosen = chat_of_side(row, sides[0], prompt);
  Conversation rejected = chat_of_side(row, sides[1], prompt);
  const size_t shortest = std::min(chosen.turns.size(), rejected.turns.size());
  const size_t shared = std::min<size_t>(
      shortest - 1, std::ranges::mismatch(chosen.turns, rejected.turns, same_turn).in1 - chosen.turns.begin());
  if (shared == 0) refuse_missing_prompt(sides);
  for (Conversation* chat : {&chosen, &rejected}) {
    chat->prompt_turns = shared;
    const Turn& turn = chat->turns[shared];
    if (!turn.is_answer())
      throw InputError("field {}: the two chats must first differ in an answer, and this turn is {:?}", turn.field,
                       turn.role);
  }
  return {std::move(chosen), std::move(rejected)};
}

}  // namespace

bool has_pair(const Field& row) {
  return find_rejected(row).has_value();
}

std::array<Row, 2> recognise_pair(Json json) {
  const Field row(std::move(json));
  refuse_what_would_be_lost(row);
  const Sides sides = sides_of(row);
  if (sides[0].value().contains("input_ids"))
    return {read_tokens(sides[0], sides[0].get({"input_ids"})), read_tokens(sides[1], sides[1].get({"input_ids"}))};
  std::optional<Row> stated = stated_prompt(row);
  const bool is_chat = std::ranges::any_of(sides, [](const Field& side) { return side.value().is_structured(); }) ||
                       (stated && std::holds_alternative<Conversation>(*stated));
  if (is_chat) return chat_pair(row, sides, std::move(stated));
  refuse_chat_fields(row);
  // Without this check, the letters that both answers happen to begin with would be taken for the prompt.
  if (!stated && has_column(row.value(), {"prompt"})) throw InputError("field prompt: is missing or null");
  return text_pair(sides, stated ? &std::get<PlainText>(*stated) : nullptr);
}

}  // namespace braid::data
