#pragma once

#include "model/gguf/chat_layout.h"

namespace braid::gguf {

// The text that a chat template puts around an answer's tool calls, each a name and its arguments as JSON, and around
// their results.
struct CallGaps {
  std::string before_first_call;  // in an answer with no text
  std::string after_text;         // in place of that, in one with text
  std::string before_arguments;
  std::string between_calls;
  std::string before_first_result;
  std::string between_results;
  std::string before_answer;  // after the last result
  std::string ending;         // after the last result, if that ends the chat

  bool operator==(const CallGaps&) const = default;
};

struct ToolLayout {
  ChatLayout chat;  // of a chat that offers tools, with kToolsMark in place of their list
  std::string between_tools;
  CallGaps calls;
};

// Returns nothing for a template that does more than put fixed text around JSON.
std::optional<ToolLayout> find_tool_layout(const text::ChatTemplate& chat);

}  // namespace braid::gguf
