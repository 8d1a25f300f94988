#pragma once

#include <array>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// Helpers that the readers of rows, preference pairs and prompts share.

// Whether the row has a column with one of these names, even if its value is null.
bool has_column(const Json& row, std::initializer_list<std::string_view> names);
std::optional<Field> find_filled(const Field& row, std::initializer_list<std::string_view> names);
// Returns the first of these columns that is not empty. Unlike the aliases that find_filled takes, they may have
// different values.
std::optional<Field> first_filled(const Field& row, std::initializer_list<std::string_view> names);

constexpr std::array<std::string_view, 5> kChatFields{"system", "system_prompt", "history", "tools",
                                                      "chat_template_kwargs"};

// Builds a user turn from the question, followed by the row's input or context, and then by its choices.
Turn question_turn(const Field& row, const Field& question);
// Builds a conversation from `turns` and the row's system prompt, history, tools and template variables, which any chat
// shape may have.
Conversation conversation(const Field& row, const Field& main_field, std::vector<Turn> turns);
LabelledTokens read_tokens(const Field& row, const Field& ids);

void refuse_chat_fields(const Field& row);
void refuse_what_would_be_lost(const Field& row);
std::string list_fields(const Field& row);

}  // namespace braid::data
