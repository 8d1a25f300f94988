#pragma once

#include "base/json_fwd.h"
#include "data/formats/row.h"

namespace braid::data {

// Recognises a row's shape (its dataset format) by its fields, and reads it. An InputError names the field.
// check_unread_columns checks the columns that the shape does not read.
Row recognise_row(Json row);

// Like recognise_row, but an Alpaca row becomes a prompt and a completion in Stanford Alpaca's prompt template.
Row recognise_with_alpaca_prompt(Json row);

// Picks the first of `shapes` that the row fits, and removes the fields of all other shapes. A shape is named by its
// first field.
Json in_one_shape(Json row, const std::vector<std::string>& shapes);
void check_shape_names(const std::vector<std::string>& shapes);

// Whether the row has the fields of any shape that recognise_row reads.
bool has_answer_to_train(Json row);

// Like recognise_row, for a row that the model is to answer, which may therefore lack its answer. A prompt with no
// completion becomes a user turn.
Row recognise_question(Json row);
// Returns the fields of such a row, with `answer` in place of its own answer and reasoning.
Json with_other_answer(const Json& row, const std::string& answer, const Json& tool_calls);

// Whether the row has a list of messages, which is the only place for an answer's tool calls.
bool has_messages(const Json& row);

}  // namespace braid::data
