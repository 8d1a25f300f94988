#include "model/gguf/chat_layout.h"

#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/strings.h"
#include "text/prompt_defaults.h"

namespace braid::gguf {
namespace {

using Turns = std::vector<std::string>;

constexpr int kLongestCheckedChat = 9;

bool is_question(const Turns& turns, size_t index) {
  return (turns.size() - index) % 2 == 1;
}

Json messages_of(const Turns& turns, std::string_view system) {
  Json messages = Json::array();
  if (!system.empty()) messages.push_back({{"role", "system"}, {"content", system}});
  for (size_t i = 0; i < turns.size(); ++i)
    messages.push_back({{"role", is_question(turns, i) ? "user" : "assistant"}, {"content", turns[i]}});
  return messages;
}

// A template, with the tools that every trial chat offers.
struct Trial {
  const text::ChatTemplate& chat;
  const OfferedTools& tools;

  std::optional<std::string> prompt(const Turns& turns, std::string_view system) const {
    return render_offering(chat, messages_of(turns, system), tools);
  }
};

Turns numbered_turns(int count, std::string_view before, std::string_view after) {
  Turns turns;
  for (int i = 0; i < count; ++i) turns.push_back(fmt::format("{}{}{}", before, i, after));
  return turns;
}

// Returns the text before each of `count` messages, and after the last. Empty if the template rejects or drops one.
Turns gaps_in_chat(const Trial& trial, int count, std::string_view system) {
  const Turns turns = numbered_turns(count, "BraidTurn", "Message");
  return gaps_around(trial.prompt(turns, system), turns);
}

std::optional<ChatGaps> find_gaps(const Trial& trial, std::string_view system) {
  const Turns single = gaps_in_chat(trial, 1, system);
  const Turns several = gaps_in_chat(trial, 5, system);
  if (single.empty() || several.empty()) return std::nullopt;
  // Ollama drops a long chat's oldest messages, so an answer may come first. If the template rejects that, the answer
  // is treated as following an empty question.
  const Turns answer_first = gaps_in_chat(trial, 2, system);
  return ChatGaps{.only_question = single[0],
                  .first_question = several[0],
                  .later_question = several[2],
                  .last_question = several[4],
                  .opening_answer = answer_first.empty() ? several[0] + several[1] : answer_first[0],
                  .answer = several[1],
                  .ending = several[5]};
}

const std::string& gap_before(const ChatGaps& gaps, const Turns& turns, size_t index) {
  if (!is_question(turns, index)) return index == 0 ? gaps.opening_answer : gaps.answer;
  if (index + 1 == turns.size()) return index == 0 ? gaps.only_question : gaps.last_question;
  return index == 0 ? gaps.first_question : gaps.later_question;
}

bool predicts(const Trial& trial, const ChatGaps& gaps, const Turns& turns, std::string_view system) {
  std::string prompt;
  for (size_t i = 0; i < turns.size(); ++i) prompt.append(gap_before(gaps, turns, i)).append(turns[i]);
  return trial.prompt(turns, system) == text::jinja::replace(prompt + gaps.ending, kSystemMark, system, -1);
}

// Checks the gaps on other chat lengths and other text than they were found with.
bool predicts_ordinary_chats(const Trial& trial, const ChatGaps& gaps, std::string_view system) {
  for (int count = 1; count <= kLongestCheckedChat; count += 2) {
    const Turns turns = numbered_turns(count, "Is \"x\" < 'y' & é\\?\n\n  Line ", ".");
    if (!predicts(trial, gaps, turns, system)) return false;
  }
  return true;
}

std::vector<std::string> omissions_of(const Trial& trial, const ChatGaps& plain) {
  std::vector<std::string> omissions;
  if (!predicts(trial, plain, numbered_turns(3, "\n Turn ", " \n"), {}))
    omissions.emplace_back("trims the white space around messages");
  if (!predicts(trial, plain, {"Why?", "<think>\nHm.\n</think>\n\nBecause.", "And?"}, {}))
    omissions.emplace_back("drops the reasoning of earlier answers");
  if (trial.chat.source().find("strftime_now") != std::string::npos) omissions.emplace_back("keeps the date current");
  return omissions;
}

}  // namespace

std::optional<std::string> try_chat(const text::ChatTemplate& chat, const Turns& turns, std::string_view system) {
  return render_offering(chat, messages_of(turns, system), {});
}

std::optional<std::string> render_offering(const text::ChatTemplate& chat, const Json& messages,
                                           const OfferedTools& tools) {
  try {
    const std::string prompt = chat.render(messages, tools.tools, true);
    return tools.as_listed.empty() ? prompt : text::jinja::replace(prompt, tools.as_listed, kToolsMark, -1);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Turns gaps_around(const std::optional<std::string>& prompt, const Turns& parts) {
  std::string rest = prompt.value_or("");
  Turns gaps;
  for (const std::string& part : parts) {
    const size_t at = rest.find(part);
    if (at == std::string::npos) return {};
    gaps.push_back(rest.substr(0, at));
    rest.erase(0, at + part.size());
  }
  gaps.push_back(rest);
  return gaps;
}

std::optional<ChatLayout> find_chat_layout(const text::ChatTemplate& chat, const OfferedTools& tools) {
  // Ollama's templates cannot split a message.
  std::string own = chat.source();
  if (text::PromptDefaults defaults = text::extract_defaults(own); defaults.splits_input) {
    defaults.splits_input = false;
    std::optional<ChatLayout> layout = find_chat_layout(chat.with_source(text::with_defaults(own, defaults)), tools);
    if (layout) layout->omissions.emplace_back("takes the lines after a question's first as its Alpaca input");
    return layout;
  }
  const Trial trial{chat, tools};
  const std::optional<ChatGaps> plain = find_gaps(trial, {});
  if (!plain || !predicts_ordinary_chats(trial, *plain, {})) return std::nullopt;
  ChatLayout layout{.plain = *plain, .with_system = *plain, .omissions = omissions_of(trial, *plain)};
  if (!trial.prompt({"Hello"}, kSystemMark)) {
    layout.omissions.emplace_back("refuses a system message, where this one ignores it");
    return layout;
  }
  const std::optional<ChatGaps> with_system = find_gaps(trial, kSystemMark);
  if (!with_system || !predicts_ordinary_chats(trial, *with_system, "Be \"brief\".\nBe kind.")) return std::nullopt;
  layout.with_system = *with_system;
  return layout;
}

}  // namespace braid::gguf
