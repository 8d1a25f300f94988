#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat_template.h"

namespace braid::gguf {

// Stands in a gap wherever the system message does.
constexpr std::string_view kSystemMark = "BraidSystemMessage";

// The text that a chat template puts before each message of a chat, and after the last question.
struct ChatGaps {
  std::string only_question;
  std::string first_question;
  std::string later_question;
  std::string last_question;
  std::string opening_answer;  // where a chat begins with an answer
  std::string answer;
  std::string ending;
};

// What a chat template does, found by trying it, so that another template language can do the same.
struct ChatLayout {
  ChatGaps plain;
  ChatGaps with_system;
  std::vector<std::string> omissions;  // what else it does, each as a sentence's predicate
};

// Nothing for a template that does more than put fixed text around the messages.
std::optional<ChatLayout> find_chat_layout(const text::ChatTemplate& chat);

// The prompt for turns that alternate and end with a question. Nothing if the template refuses them.
std::optional<std::string> try_chat(const text::ChatTemplate& chat, const std::vector<std::string>& turns,
                                    std::string_view system = {});

}  // namespace braid::gguf
