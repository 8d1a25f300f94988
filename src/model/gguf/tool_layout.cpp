#include "model/gguf/tool_layout.h"

#include "base/json.h"

namespace braid::gguf {
namespace {

Json tool_named(const std::string& name) {
  const Json parameters{{"type", "object"}, {"properties", {{"key", {{"type", "string"}}}}}};
  return {{"type", "function"}, {"function", {{"name", name}, {"description", "A tool"}, {"parameters", parameters}}}};
}

// `tag` makes the chat's text differ, so that two chats show whether the gaps depend on it.
std::optional<CallGaps> find_call_gaps(const text::ChatTemplate& chat, const OfferedTools& tools, const ChatGaps& plain,
                                       const std::string& tag) {
  const Json arguments{{"key", "BraidValue" + tag}};
  const auto call = [&](const std::string& name) {
    return Json{{"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
  };
  const auto turn = [](const char* role, const std::string& content) {
    return Json{{"role", role}, {"content", content}};
  };
  const std::string json = to_spaced_line(arguments);
  const std::vector<std::string> parts{
      "BraidQuestion" + tag, "BraidCall" + tag,       json, "BraidOtherCall" + tag, json,
      "BraidResult" + tag,   "BraidOtherResult" + tag};
  Json messages =
      Json::array({turn("user", parts[0]), turn("assistant", ""), turn("tool", parts[5]), turn("tool", parts[6])});
  messages[1]["tool_calls"] = Json::array({call(parts[1]), call(parts[3])});
  const std::vector<std::string> bare = gaps_around(render_offering(chat, messages, tools), parts);

  std::vector<std::string> more_parts = parts;
  more_parts.insert(more_parts.begin() + 1, "BraidText" + tag);
  more_parts.insert(more_parts.end(), {"BraidAnswer" + tag, "BraidLastQuestion" + tag});
  messages[1]["content"] = more_parts[1];
  messages.push_back(turn("assistant", more_parts[8]));
  messages.push_back(turn("user", more_parts[9]));
  const std::vector<std::string> full = gaps_around(render_offering(chat, messages, tools), more_parts);

  if (bare.empty() || full.empty() || bare[0] != plain.first_question || bare[0] != plain.only_question ||
      !bare[1].starts_with(plain.answer) || full[1] != plain.answer || bare[2] != bare[4] ||
      !std::equal(bare.begin() + 2, bare.begin() + 7, full.begin() + 3))
    return std::nullopt;
  return CallGaps{.before_first_call = bare[1].substr(plain.answer.size()),
                  .after_text = full[2],
                  .before_arguments = bare[2],
                  .between_calls = bare[3],
                  .before_first_result = bare[5],
                  .between_results = bare[6],
                  .before_answer = full[8],
                  .ending = bare[7]};
}

}  // namespace

std::optional<ToolLayout> find_tool_layout(const text::ChatTemplate& chat) {
  OfferedTools tools{Json::array({tool_named("first"), tool_named("second")})};
  const std::vector<std::string> listed{to_spaced_line(tools.tools[0]), to_spaced_line(tools.tools[1])};
  const Json question = Json::array({{{"role", "user"}, {"content", "When?"}}});
  const std::vector<std::string> around = gaps_around(render_offering(chat, question, tools), listed);
  if (around.empty()) return std::nullopt;
  tools.as_listed = listed[0] + around[1] + listed[1];
  const std::optional<ChatLayout> layout = find_chat_layout(chat, tools);
  if (!layout) return std::nullopt;
  const std::optional<CallGaps> calls = find_call_gaps(chat, tools, layout->plain, "A");
  if (!calls || calls != find_call_gaps(chat, tools, layout->plain, "_of_another_chat")) return std::nullopt;
  return ToolLayout{*layout, around[1], *calls};
}

}  // namespace braid::gguf
