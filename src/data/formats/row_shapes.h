#pragma once

#include "base/json_fwd.h"
#include "data/formats/row.h"

namespace braid::data {

// Tells a row's shape by its fields. An InputError names the field. The columns that the shape does not read are
// judged by account_for_columns.
Row recognise_row(Json row);

// The same, but an Alpaca row becomes a prompt and a completion, in the words of Stanford Alpaca.
Row recognise_with_alpaca_prompt(Json row);

// Without the fields of other shapes than the first of these that it fits. Each is named by its first field.
Json in_one_shape(Json row, const std::vector<std::string>& shapes);
void check_shape_names(const std::vector<std::string>& shapes);

// Whether it has the fields of one of those shapes.
bool has_answer_to_train(Json row);

// As recognise_row, for a row that is to be answered, and so may lack its answer. A prompt with no completion is a
// user's turn.
Row recognise_question(Json row);

}  // namespace braid::data
