#pragma once

#include "inference/serve/call.h"

namespace braid::inference {

// Returns the prompt for a chat's messages and tools, and sets up `call` to parse reasoning and tool calls.
std::vector<int32_t> read_chat_prompt(Fields& fields, Call& call);

}  // namespace braid::inference
