#pragma once

#include <vector>

#include "data/formats/field.h"
#include "data/formats/row.h"

namespace braid::data {

// Reads a list of messages in OpenAI's or ShareGPT's format, or a JSON string of one. Tool calls that follow an answer,
// or each other, join its turn.
std::vector<Turn> read_turns(const Field& messages);

// Maps a lower-case role to its standard name. An unknown role is passed on to the template, which may know it.
std::string standard_role(const std::string& role);

Turn read_turn(const Field& message);
Turn text_turn(std::string role, const Field& content);

// In a turn with tool calls, appends the text to the reasoning. This is for a template with no other place for it.
void move_text_to_reasoning(Turn& turn);

// Throws if a row or a message has audio or video, since the rest would be trained without them.
void refuse_media(const Field& object);

}  // namespace braid::data
