#include "data/row_shapes.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>
#include <utility>

#include <fmt/ranges.h>

#include "data/dataset.h"
#include "data/field.h"
#include "data/turns.h"

namespace braid {
namespace {

std::optional<Field> find_filled(const Field& row, std::initializer_list<std::string_view> names) {
  std::optional<Field> field = row.find(names);
  return field && !field->is_empty() ? field : std::nullopt;
}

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

// Adds the row's system prompt, history and tools, which any chat shape may have.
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
  return chat;
}

void refuse_chat_fields(const Field& row) {
  for (const std::string_view name : {"system", "system_prompt", "history", "tools"}) {
    if (const auto field = find_filled(row, {name})) {
      field->fail("this row is plain text, which has no place for it; write the row as messages");
    }
  }
}

// Each reader gets the row and the one or two fields that identified its shape.
Row read_messages(const Field& row, const Field& messages, const Field& /*same*/) {
  return conversation(row, messages, read_turns(messages));
}

Row read_exchange(const Field& row, const Field& question, const Field& answer) {
  Turn user = text_turn("user", question);
  if (const auto input = find_filled(row, {"input", "context"})) {
    user.content += (user.content.empty() ? "" : "\n") + input->text();
  }
  Turn assistant = text_turn("assistant", answer);
  assistant.reasoning = row.text_of({"reasoning_content", "thinking", "reasoning"});
  return conversation(row, question, {std::move(user), std::move(assistant)});
}

Row read_completion(const Field& row, const Field& prompt, const Field& completion) {
  if (const auto label = row.find({"label"}); label && label->value() == Json(false)) {
    label->fail("marks this completion as one to avoid, and fine-tuning would teach it; remove such rows");
  }
  if (!prompt.value().is_array() && !completion.value().is_array()) {
    refuse_chat_fields(row);
    return PlainText{.field = completion.path(), .prompt = prompt.text(), .completion = completion.text()};
  }
  const auto turns_of = [](const Field& field, const char* role) {
    return field.value().is_array() ? read_turns(field) : std::vector{text_turn(role, field)};
  };
  Conversation chat = conversation(row, prompt, turns_of(prompt, "user"));
  chat.prompt_turns = chat.turns.size();
  std::ranges::move(turns_of(completion, "assistant"), std::back_inserter(chat.turns));
  return chat;
}

Row read_text(const Field& row, const Field& text, const Field& /*same*/) {
  refuse_chat_fields(row);
  for (const std::string_view name : {"completion", "output", "response", "answer"}) {
    if (const auto answer = find_filled(row, {name})) {
      answer->fail("would not be trained, as this is a text row; name the two fields prompt and completion");
    }
  }
  return PlainText{.field = text.path(), .completion = text.text()};
}

// A list of `length` whole numbers, or of any length if that is 0, each of which is `allowed`.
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

Row read_tokens(const Field& row, const Field& ids, const Field& /*same*/) {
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

struct Shape {
  std::string_view first;
  std::string_view second;  // the same as `first` where one field is enough
  Row (*read)(const Field& row, const Field& first, const Field& second);

  std::string name() const { return first == second ? std::string(first) : fmt::format("{} with {}", first, second); }
};

constexpr std::array kShapes{
    Shape{"messages", "messages", read_messages},
    Shape{"conversations", "conversations", read_messages},
    Shape{"conversation", "conversation", read_messages},
    Shape{"instruction", "output", read_exchange},
    Shape{"instruction", "response", read_exchange},
    Shape{"question", "answer", read_exchange},
    Shape{"question", "response", read_exchange},
    Shape{"prompt", "completion", read_completion},
    Shape{"text", "text", read_text},
    Shape{"input_ids", "input_ids", read_tokens},
};

[[noreturn]] void explain_no_shape(const Field& row) {
  if (const auto preferred = row.find({"chosen", "chosen_messages", "preferred_output"})) {
    preferred->fail("this is a preference pair, and fine-tuning takes one answer a row");
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : row.value().items()) keys.push_back(key);
  const std::string found = fmt::format("the row has the fields {}", excerpt(keys));

  for (const Shape& shape : kShapes) {
    const auto is_first = [&](const std::string& key) { return fold_name(key) == shape.first; };
    if (std::ranges::none_of(keys, is_first)) continue;
    throw InputError("field {}: is missing or null; {}", row.find({shape.first}) ? shape.second : shape.first, found);
  }
  std::vector<std::string> names;
  std::ranges::transform(kShapes, std::back_inserter(names), &Shape::name);
  throw InputError("{}, and needs one of: {}", found, fmt::join(names, "; "));
}

const Shape* shape_of(const Field& row) {
  const Shape* found = nullptr;
  for (const Shape& shape : kShapes) {
    if (!row.find({shape.first}) || !row.find({shape.second})) continue;
    if (found) {
      throw InputError("field {}: the row fits two shapes, ({}) and ({}); remove the fields of one", shape.second,
                       found->name(), shape.name());
    }
    found = &shape;
  }
  return found;
}

void refuse_what_would_be_lost(const Field& row) {
  refuse_media(row);
  if (const auto weight = row.find({"weight", "loss_weight", "sample_weight"}); weight && weight->value() != 1) {
    weight->fail("a row cannot be weighted: every trained token counts the same");
  }
  if (const auto options = find_filled(row, {"chat_template_kwargs"})) {
    options->fail("a row cannot set the chat template's variables");
  }
}

Row read_shape(const Field& row, const Shape* shape) {
  if (shape == nullptr) explain_no_shape(row);
  refuse_what_would_be_lost(row);
  return shape->read(row, row.get({shape->first}), row.get({shape->second}));
}

}  // namespace

Row recognise_row(Json json) {
  const Field row(std::move(json));
  return read_shape(row, shape_of(row));
}

Row recognise_question(Json json) {
  const Field row(std::move(json));
  const Shape* shape = shape_of(row);
  const auto question = shape != nullptr ? std::nullopt : row.find({"prompt", "question", "instruction"});
  if (!question) return read_shape(row, shape);
  refuse_what_would_be_lost(row);
  const Field answer = row.find({"answer", "response", "output"}).value_or(Field(""));
  return (question->value().is_array() ? read_completion : read_exchange)(row, *question, answer);
}

}  // namespace braid
