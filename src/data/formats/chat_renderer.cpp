#include "data/formats/chat_renderer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/formats/row_images.h"

namespace braid::data {
namespace {

// Idefics3's template would drop a message whose content is a string.
bool reads_only_parts(const text::ChatTemplate& chat_template) {
  if (chat_template.source().find("<image>") == std::string::npos) return false;
  constexpr std::string_view kTrial = "braid_trial";
  const Json messages = Json::array({Json{{"role", "user"}, {"content", kTrial}}});
  try {
    return chat_template.render(messages, nullptr, false, {}).find(kTrial) == std::string::npos;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

ChatRenderer::ChatRenderer(const text::ChatTemplate& chat_template, const Conversation& chat)
    : template_(chat_template),
      chat_(chat),
      tags_(text::reasoning_tags_of(chat_template)),
      writes_parts_(has_images(chat) || reads_only_parts(chat_template)) {
  if (!chat.variables.is_null()) chat_template.check_variables(chat.variables);
  wrapped_tools_ = wrap_tools_if_needed();
  const bool has_calls = std::ranges::any_of(chat.turns, [](const Turn& turn) { return !turn.tool_calls.empty(); });
  arguments_as_text_ = has_calls && prints_arguments_as_they_are();
  try {
    text_ = render(chat.turns);
  } catch (const InputError& with_objects) {
    // Most templates take a call's arguments as an object, but DeepSeek's concatenates them to a string.
    if (!has_calls) throw;
    arguments_as_text_ = true;
    try {
      text_ = render(chat.turns);
    } catch (const InputError&) {
      throw InputError("{}", with_objects.what());
    }
  }
  if (!chat.tools.is_null() && try_render(nullptr, chat.turns) == text_) {
    throw InputError(
        "field tools: the chat template does not render tools; remove them, or set chat_template to one "
        "that does");
  }
}

// Some datasets list bare functions as their tools. Most templates print those as they are, but some read only OpenAI's
// form, with the function inside the tool. Returns the tools in that form for such a template, and otherwise null.
Json ChatRenderer::wrap_tools_if_needed() const {
  const auto is_bare = [](const Json& tool) { return tool.contains("name") && !tool.contains("function"); };
  if (std::none_of(chat_.tools.begin(), chat_.tools.end(), is_bare)) return nullptr;
  const std::vector<Turn> question{{.role = "user", .content = "?"}};
  if (try_render(chat_.tools, question)) return nullptr;
  Json wrapped = chat_.tools;
  for (Json& tool : wrapped) {
    if (is_bare(tool)) tool = {{"type", "function"}, {"function", tool}};
  }
  return try_render(wrapped, question) ? wrapped : Json();
}

// Whether the template prints a call's arguments without tojson. Such a template expects JSON text, and would print an
// object in Python's syntax.
bool ChatRenderer::prints_arguments_as_they_are() const {
  std::vector<Turn> turns = chat_.turns;
  for (Turn& turn : turns) {
    for (ToolCall& tool_call : turn.tool_calls) tool_call.call["function"]["arguments"] = {{"braid_trial", true}};
  }
  return try_render(tools(), turns).value_or("").find("{'braid_trial': True}") != std::string::npos;
}

std::optional<std::string> ChatRenderer::try_render(const Json& offered, std::span<const Turn> turns) const {
  try {
    return render_with(offered, turns, false);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string ChatRenderer::render(std::span<const Turn> turns, bool add_generation_prompt) const {
  return render_with(tools(), turns, add_generation_prompt);
}

// A template with other tags would print an answer's <think> block as part of the answer, so it gets it as reasoning.
text::CompletionParts ChatRenderer::parts_of(const Turn& turn) const {
  const bool may_have_block = &tags_ != &text::kThinkTags && turn.is_answer() && turn.reasoning.empty() &&
                              turn.content.find(text::kThinkTags.closer) != std::string::npos;
  if (!may_have_block) return {.reasoning = turn.reasoning, .answer = turn.content};
  const text::ExpectedReasoning in_think_tags{.block = text::ThinkBlock::optional};
  return text::ReasoningSplitter(in_think_tags).add(turn.content, /*is_last=*/true);
}

Json ChatRenderer::messages(std::span<const Turn> turns) const {
  Json messages = Json::array();
  for (const Turn& turn : turns) {
    text::CompletionParts parts = parts_of(turn);
    Json message = {{"role", turn.role}, {"content", std::move(parts.answer)}};
    // As in TRL, all the text of a chat with images is in parts, since some of these models' templates read only those.
    if (!turn.images.empty() || (writes_parts_ && turn.role != "tool"))
      message["content"] = parts_with_images(message["content"].get<std::string>());
    if (!parts.reasoning.empty()) {
      // Each family's template reads one of these.
      for (const char* key : {"reasoning_content", "thinking", "reasoning"}) message[key] = parts.reasoning;
    }
    for (const ToolCall& tool_call : turn.tool_calls) {
      Json& call = message["tool_calls"].emplace_back(tool_call.call);
      if (arguments_as_text_) call["function"]["arguments"] = tool_call.arguments_text;
    }
    message.update(turn.other_keys);
    messages.push_back(std::move(message));
  }
  return messages;
}

std::string ChatRenderer::render_with(const Json& offered, std::span<const Turn> turns,
                                      bool add_generation_prompt) const {
  try {
    return with_expanded_images(template_.render(messages(turns), offered, add_generation_prompt, chat_.variables),
                                turns);
  } catch (const InputError& error) {
    throw InputError("field {}: {}", chat_.field, error.what());
  }
}

}  // namespace braid::data
