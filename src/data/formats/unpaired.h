#pragma once

#include "data/formats/field.h"
#include "data/formats/row.h"

// Unpaired preference rows: a prompt, one completion, and a label that says whether the completion is desirable.
namespace braid::data {

// Removes the label from the row, and returns whether the completion is desirable. A label is true or false, in any
// case, or 1 or 0, and may be written as text.
bool take_feedback(Json& row);

// Reads a row whose label has been taken. In a whole chat, the completion is the last turn.
Row recognise_completion(const Json& row);

}  // namespace braid::data
