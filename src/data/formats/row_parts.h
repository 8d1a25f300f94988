#pragma once

#include <array>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// What the shapes of rows, pairs and prompts have in common.

// Even if it is null.
bool has_column(const Json& row, std::initializer_list<std::string_view> names);
std::optional<Field> find_filled(const Field& row, std::initializer_list<std::string_view> names);
// The first of these that is filled. Unlike names for one field, they may differ.
std::optional<Field> first_filled(const Field& row, std::initializer_list<std::string_view> names);

constexpr std::array<std::string_view, 4> kChatFields{"system", "system_prompt", "history", "tools"};

// With the row's input or context after it, and then its choices.
Turn question_turn(const Field& row, const Field& question);
// Adds the row's system prompt, history and tools, which any chat shape may have.
Conversation conversation(const Field& row, const Field& main_field, std::vector<Turn> turns);
LabelledTokens read_tokens(const Field& row, const Field& ids);

void refuse_chat_fields(const Field& row);
void refuse_what_would_be_lost(const Field& row);
void refuse_what_cannot_be_rendered(const Field& row);
std::string list_fields(const Field& row);

}  // namespace braid::data
