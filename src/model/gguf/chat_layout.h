#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/chat_template.h"

namespace braid::gguf {

// The placeholders for the system message and the list of tools within a gap.
constexpr std::string_view kSystemMark = "BraidSystemMessage";
constexpr std::string_view kToolsMark = "BraidListOfTools";

// The tools of a trial chat, and the text that the template makes of their list.
struct OfferedTools {
  Json tools{};
  std::string as_listed{};
};

// The text that a chat template puts before each message of a chat, and after the last one. A question is a user
// message, and an answer is an assistant message.
struct ChatGaps {
  std::string only_question;
  std::string first_question;
  std::string later_question;
  std::string last_question;
  std::string opening_answer;  // used if a chat begins with an answer
  std::string answer;
  std::string ending;
};

// A chat template's behaviour, found by rendering test chats, so that another template language can reproduce it.
struct ChatLayout {
  ChatGaps plain;
  ChatGaps with_system;
  std::vector<std::string> omissions;  // behaviour that the gaps do not capture, each as a verb phrase
};

// Returns nothing for a template that does more than put fixed text around the messages.
std::optional<ChatLayout> find_chat_layout(const text::ChatTemplate& chat, const OfferedTools& tools = {});

// Renders turns that alternate and end with a question. Returns nothing if the template rejects them.
std::optional<std::string> try_chat(const text::ChatTemplate& chat, const std::vector<std::string>& turns,
                                    std::string_view system = {});
// The same for any messages, with kToolsMark in place of the list of tools.
std::optional<std::string> render_offering(const text::ChatTemplate& chat, const Json& messages,
                                           const OfferedTools& tools);

// Returns the text before each of `parts` in a prompt, and after the last. Empty if there is no prompt or it lacks one.
std::vector<std::string> gaps_around(const std::optional<std::string>& prompt, const std::vector<std::string>& parts);

}  // namespace braid::gguf
