#pragma once

#include "inference/serve/call.h"

namespace braid::inference {

// The prompt of a chat's messages and tools. Tells the call how to read tool calls.
std::vector<int32_t> read_chat_prompt(Fields& fields, Call& call);

}  // namespace braid::inference
