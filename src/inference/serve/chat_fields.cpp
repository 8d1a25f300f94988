#include "inference/serve/chat_fields.h"

#include <fmt/ranges.h>

#include "data/formats/chat_renderer.h"
#include "data/formats/row_images.h"
#include "data/formats/turns.h"
#include "inference/generate/json_schema.h"
#include "text/python_calls.h"

namespace braid::inference {
namespace {

// Returns the value at a JSON pointer, or null if any part of the path is missing.
Json value_at(const Json& value, const char* pointer) {
  const Json::json_pointer path(pointer);
  return value.contains(path) ? value.at(path) : Json();
}

// Refuses messages that the data reader accepts and the API does not, since a template would print them as they are.
void check_message(const Json& message, size_t index) {
  const auto refuse = [&](std::string_view part, std::string_view cause) {
    throw FieldError(fmt::format("messages[{}].{}", index, part), cause);
  };
  const std::set<Json> roles{"system", "developer", "user", "assistant", "tool", "function"};
  if (!roles.contains(value_at(message, "/role"))) refuse("role", "must be system, developer, user, assistant or tool");
  const Json content = value_at(message, "/content");
  const auto is_known = [](const Json& part) {
    return value_at(part, "/type") == "text" || value_at(part, "/type") == "image_url";
  };
  if (!content.is_null() && !content.is_string() && !(content.is_array() && std::ranges::all_of(content, is_known)))
    refuse("content", "must be a string or parts of type text or image_url: Braid takes no audio, video or files");
}

// Writes a turn's calls into its content, as the model wrote them.
void move_calls_to_content(data::Turn& turn, const text::ToolFormat& format) {
  if (turn.tool_calls.empty()) return;
  std::vector<std::string> calls;
  for (const data::ToolCall& tool_call : std::exchange(turn.tool_calls, {})) {
    const Json& function = tool_call.call.at("function");
    calls.push_back(text::python_call(function.at("name").get<std::string>(), function.at("arguments")));
  }
  turn.content += fmt::format("{}[{}]{}", format.opener, fmt::join(calls, ", "), format.closer);
}

std::vector<data::Turn> read_messages(Fields& fields, const text::ToolFormat* format) {
  const Json* messages = fields.find("messages");
  if (messages == nullptr || !messages->is_array() || messages->empty())
    fields.refuse("messages", "a list of messages");
  for (size_t i = 0; i < messages->size(); ++i) check_message((*messages)[i], i);
  std::vector<data::Turn> turns = data::read_turns(data::Field(Json{{"messages", *messages}}).get({"messages"}));
  for (data::Turn& turn : turns) {
    if (turn.role == "developer") turn.role = "system";
    if (format == nullptr) continue;
    if (format->template_drops_calls) move_calls_to_content(turn, *format);
    if (format->text_is_reasoning) data::move_text_to_reasoning(turn);
    if (format->syntax == text::CallSyntax::harmony && turn.tool_calls.size() > 1)
      throw FieldError(turn.field, "the chat template renders one tool call in a turn; put each before its own reply");
  }
  return turns;
}

std::optional<std::string> function_name(const Json& tool) {
  const Json name = value_at(tool, "/function/name");
  if (value_at(tool, "/type") != "function" || !name.is_string()) return std::nullopt;
  return name.get<std::string>();
}

text::OfferedTools read_offered_tools(Fields& fields, const Json& tools) {
  const std::string_view expected = R"(a list of {"type": "function", "function": {"name": ...}})";
  if (!tools.is_array()) fields.refuse("tools", expected);
  text::OfferedTools offered;
  for (const Json& tool : tools) {
    const std::optional<std::string> name = function_name(tool);
    if (!name) fields.refuse("tools", expected);
    offered.emplace(*name, value_at(tool, "/function/parameters"));
  }
  return offered;
}

// With a strict tool, or beside a response_format, calls are constrained. A tool that is not strict takes any object.
void constrain_calls(const Json& tools, Call& call) {
  const auto is_strict = [](const Json& tool) { return value_at(tool, "/function/strict") == Json(true); };
  if (call.format.schema.is_null() && std::none_of(tools.begin(), tools.end(), is_strict)) return;
  if (call.model->tools->syntax == text::CallSyntax::python)
    throw FieldError("tools", "this model writes calls in Python, which strict and response_format cannot constrain");
  // XGrammar allows white space around a value, where GLM's syntax makes it part of a string.
  if (call.model->tools->syntax == text::CallSyntax::glm)
    throw FieldError("tools",
                     "this model writes calls in GLM's tags, which strict and response_format cannot constrain");
  call.format.tool_format = call.model->tools;
  call.format.must_call = !call.answer_start.empty();
  for (const Json& tool : tools) {
    Json schema = is_strict(tool) ? value_at(tool, "/function/parameters") : Json{{"type", "object"}};
    if (schema.is_null()) schema = {{"type", "object"}, {"properties", Json::object()}};
    call.format.tools[function_name(tool).value_or("")] = enforceable_schema(schema, "tools");
  }
}

// Returns the tools to pass to the chat template, or null.
Json read_tools(Fields& fields, Call& call) {
  const Json* tools = fields.find("tools");
  text::OfferedTools offered = tools != nullptr ? read_offered_tools(fields, *tools) : text::OfferedTools();
  call.one_tool_call = !fields.flag("parallel_tool_calls").value_or(true);
  const Json* given_choice = fields.find("tool_choice");
  const Json choice = given_choice != nullptr ? *given_choice : Json("auto");
  const std::optional<std::string> named = function_name(choice);
  const bool forced = named ? offered.contains(*named) : choice == "required" && !offered.empty();
  if (!forced && choice != "auto" && choice != "none")
    fields.refuse("tool_choice", "none, auto or, of the tools given, required or one function");
  if (offered.empty() || choice == "none") return nullptr;

  const text::ToolFormat* format = call.model->tools;
  if (format == nullptr) throw FieldError("tools", text::kUnknownToolFormat);
  if (forced) call.answer_start = format->start_of_call(named);
  call.one_tool_call = call.one_tool_call || named;
  // If nothing ends the name in the forced start, the model could go on to write a longer one.
  if (named && call.answer_start.ends_with(*named))
    std::erase_if(offered, [&](const auto& tool) { return tool.first != *named; });
  call.tools.emplace(*format, std::move(offered));
  constrain_calls(*tools, call);
  return *tools;
}

// reasoning_effort goes to a template that reads it. To one that can only turn thinking on or off, it says which.
Json read_variables(Fields& fields, const std::optional<text::ChatTemplate>& chat_template) {
  const Json* given = fields.find("chat_template_kwargs");
  if (given != nullptr && !given->is_object()) fields.refuse("chat_template_kwargs", "an object");
  Json variables = given != nullptr ? *given : Json::object();
  const std::optional<std::string> effort = fields.text("reasoning_effort");
  if (!effort) return variables;
  if (!std::set<std::string>{"none", "minimal", "low", "medium", "high", "xhigh"}.contains(*effort))
    fields.refuse("reasoning_effort", "none, minimal, low, medium, high or xhigh");
  const auto reads = [&](const char* name) {
    return chat_template && chat_template->source().find(name) != std::string::npos;
  };
  if (reads("reasoning_effort")) variables.emplace("reasoning_effort", *effort);
  if (reads("enable_thinking")) variables.emplace("enable_thinking", *effort != "none" && *effort != "minimal");
  return variables;
}

// Some templates, such as gpt-oss's, render only a system message that comes first.
void refuse_dropped_system_turns(const text::ChatTemplate& chat_template, const data::Conversation& chat) {
  constexpr std::string_view kMarker = "BraidSystemMarker";
  const auto is_system = [](const data::Turn& turn) { return turn.role == "system" && !turn.content.empty(); };
  const auto later = std::find_if(chat.turns.begin() + 1, chat.turns.end(), is_system);
  if (later == chat.turns.end()) return;
  data::Conversation marked = chat;
  marked.turns[later - chat.turns.begin()].content += kMarker;
  if (data::ChatRenderer(chat_template, marked).text().find(kMarker) == std::string::npos)
    throw FieldError(later->field, "the chat template drops a system or developer message unless it is the first");
}

}  // namespace

std::vector<int32_t> read_chat_prompt(Fields& fields, Call& call) {
  const PromptEncoder& encoder = call.model->prompt_encoder;
  data::Conversation chat{.field = "messages",
                          .turns = read_messages(fields, call.model->tools),
                          .tools = read_tools(fields, call),
                          .variables = read_variables(fields, encoder.chat_template())};
  // With no folder, a request can name neither a file nor an address.
  data::open_images(chat, &encoder.text(), std::nullopt);
  std::vector<int32_t> prompt = encoder.chat_prompt(chat);
  call.images = encoder.images().index->images_in(prompt);
  refuse_dropped_system_turns(*encoder.chat_template(), chat);
  call.reasoning = encoder.reasoning_after(prompt);
  if (!call.answer_start.empty()) {
    // A forced call starts at once, so a block that the prompt has opened is closed before it.
    prompt = encoder.chat_prompt(chat, encoder.closing_after(prompt) + call.answer_start);
    call.reasoning.block = text::ThinkBlock::none;
  }
  call.format.reasoning = call.reasoning;
  return prompt;
}

}  // namespace braid::inference
