#include "data/formats/vendor_rows.h"

#include "data/formats/row_parts.h"

namespace braid::data {
namespace {

void erase_column(Json& row, const Field& column) {
  row.erase(column.path());
}

// Gemini's parts and Bedrock's content blocks are alike: each is an object with one key, which says what it is.
void add_messages(const Field& role, const Field& parts, Json& messages) {
  Json message{{"role", role.value()}, {"content", ""}};
  bool has_own_content = false;
  const auto append = [&](const char* key, const Field& text) {
    message[key] = message.value(key, "") + text.text();
    has_own_content = true;
  };
  for (const Field& part : parts.items()) {
    if (const auto text = part.find({"text"})) {
      append(part.value().value("thought", Json()) == true ? "reasoning_content" : "content", *text);
    } else if (const auto reasoning = part.find({"reasoningcontent"})) {
      append("reasoning_content", reasoning->get({"reasoningtext"}).get({"text"}));
    } else if (const auto call = part.find({"functioncall", "function_call", "tooluse"})) {
      const auto arguments = call->find({"args", "input"});
      Json& added = message["tool_calls"].emplace_back(
          Json{{"name", call->get({"name"}).value()}, {"arguments", arguments ? arguments->value() : Json::object()}});
      if (const auto id = call->find({"id", "tooluseid"})) added["id"] = id->value();
      has_own_content = true;
    } else if (const auto reply = part.find({"functionresponse", "function_response"})) {
      messages.push_back({{"role", "tool"},
                          {"name", reply->get({"name"}).value()},
                          {"content", reply->get({"response"}).answer_text()}});
    } else if (const auto result = part.find({"toolresult"})) {
      std::string content;
      for (const Field& block : result->get({"content"}).items()) content += block.get({"text", "json"}).answer_text();
      messages.push_back({{"role", "tool"}, {"tool_call_id", result->text_of({"tooluseid"})}, {"content", content}});
    } else {
      part.fail("only text, reasoning, tool calls and their results can be trained on, and this is {}",
                excerpt(part.value()));
    }
  }
  if (has_own_content) messages.push_back(std::move(message));
}

Json as_tool(const Field& function, const std::optional<Field>& parameters) {
  Json tool{{"name", function.get({"name"}).value()}};
  if (const auto description = function.find({"description"})) tool["description"] = description->value();
  if (parameters) tool["parameters"] = parameters->value();
  return {{"type", "function"}, {"function", std::move(tool)}};
}

bool is_list_with(const Json* list, const char* key) {
  return list != nullptr && list->is_array() && !list->empty() && list->front().contains(key);
}

void from_gemini(Json& row) {
  const Field given(row);
  Json messages = Json::array();
  if (const auto system = given.find({"systeminstruction", "system_instruction"})) {
    add_messages(Field("system"), system->get({"parts"}), messages);
    erase_column(row, *system);
  }
  for (const Field& turn : given.get({"contents"}).items())
    add_messages(turn.find({"role"}).value_or(Field("user")), turn.get({"parts"}), messages);
  row.erase("contents");
  row["messages"] = std::move(messages);
  const auto groups = given.find({"tools"});
  if (!groups) return;
  Json& tools = row[groups->path()] = Json::array();
  for (const Field& group : groups->items()) {
    for (const Field& function : group.get({"functiondeclarations", "function_declarations"}).items())
      tools.push_back(as_tool(function, function.find({"parameters"})));
  }
}

// Bedrock's content blocks have no `type`, unlike OpenAI's parts.
bool is_bedrock(const Json& row) {
  const Json* messages = find_member(row, "messages");
  if (!is_list_with(messages, "content")) return false;
  const Json& content = messages->front()["content"];
  return content.is_array() && !content.empty() && content[0].is_object() && !content[0].contains("type");
}

void from_bedrock(Json& row) {
  const Field given(row);
  Json messages = Json::array();
  if (const auto system = given.find({"system"}); system && system->value().is_array()) {
    add_messages(Field("system"), *system, messages);
    erase_column(row, *system);
  }
  for (const Field& turn : given.get({"messages"}).items()) {
    for (const auto& [key, value] : turn.value().items()) {
      if (key != "role" && key != "content" && !value.is_null()) turn.fail("a message of Bedrock's has no {}", key);
    }
    add_messages(turn.get({"role"}), turn.get({"content"}), messages);
  }
  row["messages"] = std::move(messages);
  row.erase("schemaVersion");
  const auto config = given.find({"toolconfig"});
  if (!config) return;
  erase_column(row, *config);
  for (const Field& tool : config->get({"tools"}).items()) {
    const Field spec = tool.get({"toolspec"});
    row["tools"].push_back(as_tool(spec, spec.get({"inputschema"}).find({"json"})));
  }
}

// SQuAD lists every annotator's answer, and the first is trained.
void from_squad(Json& row, bool for_rewards) {
  const Field answers = Field(row).get({"answers"});
  const Json& given = answers.value();
  const bool is_columns = given.is_object() && given.contains("text") && given["text"].is_array();
  if ((!is_columns && !is_list_with(&given, "text")) || has_column(row, {"answer", "response", "output"})) return;
  const Json& texts = is_columns ? given["text"] : given;
  if (texts.empty() && !for_rewards)
    answers.fail("this question has no answer. Pass over such rows with --skip-bad-rows");
  if (!texts.empty()) row["answer"] = is_columns ? texts[0] : texts[0]["text"];
  if (!for_rewards) erase_column(row, answers);
}

}  // namespace

void to_usual_fields(Json& row, bool for_rewards) {
  if (is_list_with(find_member(row, "contents"), "parts") && !has_column(row, {"messages"})) from_gemini(row);
  if (is_bedrock(row)) from_bedrock(row);
  if (find_member(row, "answers") != nullptr && has_column(row, {"question"})) from_squad(row, for_rewards);
  const Json* verl = for_rewards ? find_member(row, "reward_model") : nullptr;
  if (verl != nullptr && verl->contains("ground_truth") && !has_column(row, {"ground_truth"}))
    row["ground_truth"] = Json((*verl)["ground_truth"]);
}

}  // namespace braid::data
