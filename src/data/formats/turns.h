#pragma once

#include <vector>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// A list of messages in OpenAI's or ShareGPT's form, or a string that spells one. Tool calls that follow an answer, or
// each other, join its turn.
std::vector<Turn> read_turns(const Field& messages);

// Of a folded one. A role that is not known here goes to the template, which may know it.
std::string standard_role(const std::string& role);

Turn read_turn(const Field& message);
Turn text_turn(std::string role, const Field& content);

// Pictures and sound, in a row or a message, are refused: the text around them would be trained without them.
void refuse_media(const Field& object);

}  // namespace braid::data
