#include "data/formats/turns.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "data/formats/row_images.h"

namespace braid::data {
namespace {

using Names = std::initializer_list<std::string_view>;

// The names that common dataset formats give to each part of a message.
const Names kRole = {"role", "from"};
const Names kContent = {"content", "value"};
const Names kReasoning = {"reasoning_content", "thinking", "reasoning"};
const Names kToolCalls = {"tool_calls", "function_call"};
const Names kImages = {"images", "image"};
const Names kWeight = {"weight", "loss_weight", "loss_scale", "loss", "train", "training"};

bool among(Names names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Json without_nulls(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) kept[fold_name(key)] = value;
  }
  return kept;
}

// Takes {"function": {"name", "arguments"}}, or the inner object alone.
ToolCall read_tool_call(const Field& call) {
  const std::optional<Field> nested = call.find({"function"});
  const Field& function = nested ? *nested : call;
  const Field name = function.get({"name"});
  if (!name.value().is_string() || name.is_empty()) name.fail_expecting("a function's name");

  ToolCall result{.call = nested ? without_nulls(call.value()) : Json::object(), .arguments_text = "{}"};
  result.call["function"] = without_nulls(function.value());
  Json& body = result.call["function"];
  body.erase("parameters");
  body["arguments"] = Json::object();
  if (const auto given = function.find({"arguments", "parameters"}); given && !given->is_empty()) {
    const Field arguments = given->decoded();
    if (!arguments.value().is_object()) arguments.fail_expecting("a JSON object");
    body["arguments"] = arguments.value();
    result.arguments_text = given->value().is_string() ? given->text() : to_line(arguments.value());
  }
  if (const auto id = call.find({"id"}); id && !nested) {
    result.call["id"] = id->value();
    result.call["function"].erase("id");
  }
  result.call.emplace("type", "function");
  return result;
}

void add_tool_calls(const Field& one_or_many, Turn& turn) {
  const Field calls = one_or_many.decoded();
  for (const Field& call : calls.value().is_array() ? calls.items() : std::vector{calls}) {
    turn.tool_calls.push_back(read_tool_call(call));
  }
}

// Some files write a call as a message of its own, with the function's name and arguments as its keys.
const Names kCallKeys = {"name", "arguments", "parameters"};

bool is_call_in_keys(const Field& message) {
  if (message.find(kToolCalls)) return false;
  const std::optional<Field> content = message.find(kContent);
  return message.find({"arguments", "parameters"}) || !content || content->is_empty();
}

ToolCall call_in_keys(const Field& message) {
  ToolCall call = read_tool_call(message);
  const Json given = std::move(call.call["function"]);
  call.call["function"] = {{"name", given["name"]}, {"arguments", given["arguments"]}};
  if (const auto id = message.find({"tool_call_id", "call_id"})) call.call["id"] = id->value();
  return call;
}

// Merges a turn of only tool calls into the answer before it, since a model generates both with no end of turn between
// them.
void append_turn(std::vector<Turn>& turns, Turn turn) {
  const bool is_only_calls = !turn.tool_calls.empty() && trim(turn.content).empty() && turn.reasoning.empty();
  if (!is_only_calls || turns.empty() || !turns.back().is_answer()) {
    turns.push_back(std::move(turn));
    return;
  }
  Turn& answer = turns.back();
  if (answer.is_masked != turn.is_masked) {
    throw InputError(
        "field {}: this call is one turn with {}, and only one of them has a weight of 0; give both the same",
        turn.field, answer.field);
  }
  std::ranges::move(turn.tool_calls, std::back_inserter(answer.tool_calls));
  for (const auto& [key, value] : turn.other_keys.items()) answer.other_keys.emplace(key, Json(value));
}

void add_part(const Field& part, Turn& turn) {
  const Field type = part.get({"type"});
  const std::string kind = fold_name(type.text());
  if (among({"text", "input_text", "output_text"}, kind)) {
    turn.content += part.get({"text", "value"}).text();
  } else if (among(kReasoning, kind)) {
    turn.reasoning += part.get({"text", "value", "thinking"}).text();
  } else if (kind == "tool_call") {
    add_tool_calls(part.get({"value"}), turn);
  } else if (among({"image", "image_url", "input_image"}, kind)) {
    add_image_part(part, turn);
  } else {
    type.fail("a part of type {:?} cannot be read: only text, image, reasoning and tool_call can", kind);
  }
}

void read_weight(const Field& weight, Turn& turn) {
  const Json& value = weight.value();
  turn.is_masked = value == 0 || value == Json(false);
  if (!turn.is_masked && value != 1 && value != Json(true))
    weight.fail_expecting("0 or 1, to leave a turn out or train it");
  if (turn.is_answer()) return;
  if (!turn.is_masked) weight.fail("only an assistant turn can be trained by its weight, and this is {:?}", turn.role);
  turn.is_masked = false;
}

}  // namespace

std::string standard_role(const std::string& role) {
  if (among({"human", "customer"}, role)) return "user";
  if (among({"gpt", "chatgpt", "model", "bot", "chatbot", "ai", "agent", "function_call", "tool_call"}, role))
    return "assistant";
  if (among({"observation", "function", "function_response", "tool_response"}, role)) return "tool";
  return role;
}

Turn read_turn(const Field& message) {
  const Field role = message.get(kRole);
  if (!role.value().is_string() || role.is_empty()) role.fail_expecting("a role such as \"user\" or \"assistant\"");
  const std::string given_role = fold_case(role.text());
  Turn turn{.field = message.path(), .role = standard_role(given_role), .reasoning = message.text_of(kReasoning)};

  if (const auto calls = message.find(kToolCalls); calls && !calls->is_empty()) add_tool_calls(*calls, turn);
  const bool is_call = among({"function_call", "tool_call"}, given_role);
  const bool has_call_in_keys = is_call && is_call_in_keys(message);
  if (has_call_in_keys) turn.tool_calls.push_back(call_in_keys(message));
  const bool may_lack_content = turn.role == "tool" || !turn.tool_calls.empty() || !turn.reasoning.empty();
  if (const auto content = may_lack_content ? message.find(kContent) : message.get(kContent)) {
    if (is_call && !has_call_in_keys && !content->is_empty()) {
      add_tool_calls(*content, turn);
    } else if (content->value().is_array()) {
      for (const Field& part : content->items()) add_part(part, turn);
    } else {
      turn.content = content->text();
    }
  }
  if (!turn.is_answer() && (!turn.tool_calls.empty() || !turn.reasoning.empty())) {
    message.fail("only an assistant turn can hold tool calls or reasoning, and this is {:?}", turn.role);
  }

  if (const auto weight = message.find(kWeight)) read_weight(*weight, turn);
  if (const auto detail = message.find({"train_detail", "training_detail"})) {
    detail->fail("a turn is trained whole or not at all; use a weight of 0 or 1");
  }
  refuse_media(message);
  if (const auto images = message.find(kImages)) {
    const std::vector<TurnImage> opening = read_images(*images);
    turn.images.insert(turn.images.begin(), opening.begin(), opening.end());
    for (size_t count = 0; count < opening.size(); ++count) turn.content.insert(0, kImageMark);
  }

  for (const auto& [key, value] : message.value().items()) {
    const std::string name = fold_name(key);
    const auto has_name = [&](Names names) { return among(names, name); };
    if (value.is_null() || std::ranges::any_of(std::array{kRole, kContent, kReasoning, kToolCalls, kImages}, has_name))
      continue;
    if (!has_call_in_keys || !has_name(kCallKeys)) turn.other_keys[name] = value;
  }
  return turn;
}

std::vector<Turn> read_turns(const Field& messages) {
  std::vector<Turn> turns;
  for (const Field& message : messages.decoded().items()) {
    if (!message.find(kRole) && message.find({"human"})) {  // ms-swift's ShareGPT: a whole exchange in one object
      turns.push_back(text_turn("user", message.get({"human"})));
      turns.push_back(text_turn("assistant", message.get({"assistant"})));
    } else {
      append_turn(turns, read_turn(message));
    }
  }
  if (turns.empty()) messages.fail("has no messages");
  return turns;
}

Turn text_turn(std::string role, const Field& content) {
  std::string text = role == "assistant" ? content.answer_text() : content.text();
  return {.field = content.path(), .role = std::move(role), .content = std::move(text)};
}

void move_text_to_reasoning(Turn& turn) {
  if (turn.tool_calls.empty()) return;
  const std::string text = std::exchange(turn.content, {});
  if (trim(text).empty()) return;
  turn.reasoning += turn.reasoning.empty() ? text : "\n" + text;
}

void refuse_media(const Field& object) {
  const auto media = object.find({"audio", "audios", "video", "videos"});
  if (media && !media->is_empty()) media->fail("Braid takes text and images, and no audio or video");
}

}  // namespace braid::data
