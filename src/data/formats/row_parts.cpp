#include "data/formats/row_parts.h"

#include <algorithm>
#include <limits>

#include "data/dataset.h"
#include "data/formats/choices.h"
#include "data/formats/turns.h"

namespace braid::data {

namespace {

std::vector<Turn> read_history(const Field& history) {
  std::vector<Turn> turns;
  for (const Field& exchange : history.decoded().items()) {
    const std::vector<Field> pair = exchange.items();
    if (pair.size() != 2) exchange.fail_expecting("a [question, answer] pair");
    turns.push_back(text_turn("user", pair[0]));
    turns.push_back(text_turn("assistant", pair[1]));
  }
  return turns;
}

Json read_tools(const Field& given) {
  const Field tools = given.decoded();
  for (const Field& tool : tools.items()) {
    if (!tool.value().is_object()) tool.fail_expecting("a JSON object");
  }
  // Llama's template writes its tool instructions even for an empty list.
  return tools.is_empty() ? Json() : tools.value();
}

// A table gives every row all the keys, so a null is left out.
Json read_variables(const Field& given) {
  const Field variables = given.decoded();
  if (!variables.value().is_object()) variables.fail_expecting("a JSON object");
  Json kept;
  for (const auto& [name, value] : variables.value().items()) {
    if (!value.is_null()) kept[name] = value;
  }
  return kept;
}

// Reads a list of `length` integers, or of any length if that is 0. Each must satisfy `allowed`.
std::vector<int32_t> read_numbers(const Field& given, size_t length, bool (*allowed)(double),
                                  std::string_view expected) {
  const Field list = given.decoded();
  if (!list.value().is_array() || list.is_empty()) list.fail_expecting("a list of numbers");
  if (length > 0 && list.value().size() != length) {
    list.fail("has {} entries, and input_ids has {}", list.value().size(), length);
  }
  std::vector<int32_t> numbers;
  for (const Json& entry : list.value()) {
    const bool numeric = entry.is_number() && allowed(entry.get<double>());
    if (!numeric || entry != entry.get<int32_t>()) list.items()[numbers.size()].fail_expecting(expected);
    numbers.push_back(entry.get<int32_t>());
  }
  return numbers;
}

bool is_id(double number) {
  return number >= 0 && number <= std::numeric_limits<int32_t>::max();
}

}  // namespace

bool has_column(const Json& row, std::initializer_list<std::string_view> names) {
  const auto& members = row.get_ref<const Json::object_t&>();
  return std::ranges::any_of(members,
                             [&](const auto& member) { return std::ranges::count(names, fold_name(member.first)); });
}

std::optional<Field> find_filled(const Field& row, std::initializer_list<std::string_view> names) {
  std::optional<Field> field = row.find(names);
  return field && !field->is_empty() ? field : std::nullopt;
}

std::optional<Field> first_filled(const Field& row, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (auto field = find_filled(row, {name})) return field;
  }
  return std::nullopt;
}

Turn question_turn(const Field& row, const Field& question) {
  Turn user = text_turn("user", question);
  const bool is_input = fold_name(question.path()) == "input";
  if (const auto input = is_input ? find_filled(row, {"context"}) : find_filled(row, {"input", "context"})) {
    user.content += (user.content.empty() ? "" : "\n") + input->text();
  }
  if (const std::string choices = choices_text(row, user.content); !choices.empty()) user.content += '\n' + choices;
  return user;
}

Conversation conversation(const Field& row, const Field& main_field, std::vector<Turn> turns) {
  if (const auto system = find_filled(row, {"system", "system_prompt"})) {
    if (turns.front().role != "system") {
      turns.insert(turns.begin(), text_turn("system", *system));
    } else if (turns.front().content != system->text()) {
      system->fail("differs from the system turn in {}; keep one", turns.front().field);
    }
  }
  if (const auto history = find_filled(row, {"history"})) {
    const std::vector<Turn> earlier = read_history(*history);
    turns.insert(turns.begin() + (turns.front().role == "system" ? 1 : 0), earlier.begin(), earlier.end());
  }
  Conversation chat{.field = main_field.path(), .turns = std::move(turns)};
  if (const auto tools = find_filled(row, {"tools", "functions"})) chat.tools = read_tools(*tools);
  if (const auto variables = find_filled(row, {"chat_template_kwargs"})) chat.variables = read_variables(*variables);
  return chat;
}

LabelledTokens read_tokens(const Field& row, const Field& ids) {
  LabelledTokens result{.field = ids.path(), .tokens = read_numbers(ids, 0, is_id, "a token id")};
  const size_t length = result.tokens.size();
  result.labels = result.tokens;
  if (const auto labels = row.find({"labels"})) {
    result.labels = read_numbers(*labels, length, [](double n) { return n == kNoLabel || is_id(n); }, "an id or -100");
  }
  for (const std::string_view name : {"completion_mask", "assistant_masks", "loss_mask"}) {
    const auto field = row.find({name});
    if (!field) continue;
    const std::vector<int32_t> mask = read_numbers(*field, length, [](double n) { return n == 0 || n == 1; }, "0 or 1");
    for (size_t i = 0; i < length; ++i) {
      if (mask[i] == 0) result.labels[i] = kNoLabel;
    }
  }
  if (const auto mask = row.find({"attention_mask"})) {
    read_numbers(*mask, length, [](double n) { return n == 1; }, "1, as rows must come without padding");
  }
  if (const auto packing = row.find({"position_ids", "seq_lengths"})) {
    packing->fail("rows must come unpacked: give each sequence a row of its own, without this field");
  }
  return result;
}

void refuse_chat_fields(const Field& row) {
  for (const std::string_view name : kChatFields) {
    if (const auto field = find_filled(row, {name}))
      field->fail("this row is plain text, which has no place for it; write the row as messages");
  }
}

void refuse_what_would_be_lost(const Field& row) {
  refuse_media(row);
  if (const auto weight = row.find({"weight", "loss_weight", "sample_weight"}); weight && weight->value() != 1)
    weight->fail("a row cannot be weighted: every trained token counts the same");
}

std::string list_fields(const Field& row) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : row.value().items()) keys.push_back(key);
  return fmt::format("the row has the fields {}", excerpt(keys));
}

}  // namespace braid::data
