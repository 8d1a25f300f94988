#include "data/formats/row_shapes.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <span>
#include <utility>

#include <fmt/ranges.h>

#include "data/dataset.h"
#include "data/formats/column_kinds.h"
#include "data/formats/field.h"
#include "data/formats/row_parts.h"
#include "data/formats/turns.h"
#include "data/formats/unread_columns.h"

namespace braid::data {
namespace {

// Each reader gets the row and the one or two fields that identified its shape.
Row read_messages(const Field& row, const Field& messages, const Field& /*same*/) {
  return conversation(row, messages, read_turns(messages));
}

Row read_exchange(const Field& row, const Field& question, const Field& answer) {
  Turn assistant = text_turn("assistant", answer);
  assistant.reasoning = row.text_of({"reasoning_content", "thinking", "reasoning"});
  return conversation(row, question, {question_turn(row, question), std::move(assistant)});
}

Row read_completion(const Field& row, const Field& prompt, const Field& completion) {
  const auto is_messages = [&](const Field& field) {
    const Json& value = field.value();
    const bool may_be_json_answer = &field == &completion && fold_name(field.path()) != "completion";
    return value.is_array() && (!may_be_json_answer || (!value.empty() && is_message(value[0])));
  };
  if (!is_messages(prompt) && !is_messages(completion)) {
    refuse_chat_fields(row);
    return PlainText{.field = completion.path(), .prompt = prompt.text(), .completion = completion.answer_text()};
  }
  const auto turns_of = [&](const Field& field, const char* role) {
    return is_messages(field) ? read_turns(field) : std::vector{text_turn(role, field)};
  };
  Conversation chat = conversation(row, prompt, turns_of(prompt, "user"));
  chat.prompt_turns = chat.turns.size();
  std::ranges::move(turns_of(completion, "assistant"), std::back_inserter(chat.turns));
  return chat;
}

Row read_text(const Field& row, const Field& text, const Field& /*same*/) {
  refuse_chat_fields(row);
  if (const auto role = first_filled(row, {"role", "from", "speaker", "sender"}); role && role->value().is_string()) {
    if (const std::string name(standard_role(fold_case(role->text()))); name == "user" || name == "assistant")
      role->fail("makes this row a message, but no column is its conversation_id; name that one with --columns");
  }
  for (const std::string_view name : {"completion", "output", "response", "answer"}) {
    if (const auto answer = find_filled(row, {name})) {
      throw LostContent(
          "field {}: would not be trained, as this is a text row; name the two fields prompt and completion",
          answer->path());
    }
  }
  return PlainText{.field = text.path(), .completion = text.text()};
}

Row read_ids(const Field& row, const Field& ids, const Field& /*same*/) {
  return read_tokens(row, ids);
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
    Shape{"input_ids", "input_ids", read_ids},
};

// These names are also parts of the shapes above, as `input` is of Alpaca's. So the first of these that fits applies,
// and only to a row that has the columns of none of those.
constexpr std::array kLooseShapes{
    Shape{"prompt", "response", read_completion}, Shape{"prompt", "answer", read_completion},
    Shape{"prompt", "output", read_completion},   Shape{"instruction", "answer", read_exchange},
    Shape{"question", "output", read_exchange},   Shape{"query", "response", read_exchange},
    Shape{"query", "answer", read_exchange},      Shape{"query", "output", read_exchange},
    Shape{"input", "output", read_exchange},      Shape{"input", "response", read_exchange},
    Shape{"input", "answer", read_exchange},
};

const Shape* first_with_columns(const Field& row, std::span<const Shape> shapes) {
  const auto found = std::ranges::find_if(shapes, [&](const Shape& shape) {
    return has_column(row.value(), {shape.first}) && has_column(row.value(), {shape.second});
  });
  return found != shapes.end() ? &*found : nullptr;
}

// A DPO or KTO row may fit a shape as well, but fine-tuning would drop the preference, or teach an answer to avoid.
void refuse_rows_of_other_tasks(const Field& row) {
  const auto side = first_filled(row, {"chosen", "chosen_messages", "chosen_response", "preferred_output", "rejected",
                                       "rejected_messages", "rejected_response", "non_preferred_output"});
  if (side && (side->value().is_string() || side->value().is_structured())) {
    throw LostContent(
        "field {}: this is a preference pair, and fine-tuning takes one answer a row; pairs are for --task dpo. To "
        "fine-tune on such rows, rename or leave out both sides with --columns",
        side->path());
  }
  const auto label = first_filled(row, {"kto_tag", "label"});
  if (!label || row.find({"text"}) || row.find({"input_ids"})) return;
  const Json& value = label->value();
  if (value == Json(false) || value == 0 || (value.is_string() && fold_case(label->text()) == "false")) {
    label->fail(
        "marks this completion as one to avoid, and fine-tuning would teach it. Such rows are for KTO (--task kto). "
        "To fine-tune on the others, remove them, or pass over them with --skip-bad-rows");
  }
}

[[noreturn]] void explain_no_shape(const Field& row) {
  for (const Shape* shape : {first_with_columns(row, kShapes), first_with_columns(row, kLooseShapes)}) {
    if (shape == nullptr) continue;
    throw InputError(
        "field {}: is missing or null: this row leaves it blank. Fill it in, or pass over such rows with "
        "--skip-bad-rows",
        row.find({shape->first}) ? shape->second : shape->first);
  }
  const std::string found = list_fields(row);
  constexpr std::string_view kAdvice = "If yours have other names, give them with --columns";
  for (const Shape& shape : kShapes) {
    if (!has_column(row.value(), {shape.first})) continue;
    throw InputError("field {}: is missing or null; {}. {}", row.find({shape.first}) ? shape.second : shape.first,
                     found, kAdvice);
  }
  std::vector<std::string> names;
  std::ranges::transform(kShapes, std::back_inserter(names), &Shape::name);
  throw InputError("{}, and needs one of: {}. {}", found, fmt::join(names, "; "), kAdvice);
}

const Shape* shape_of(const Field& row) {
  const Shape* found = nullptr;
  for (const Shape& shape : kShapes) {
    if (!row.find({shape.first}) || !row.find({shape.second})) continue;
    if (found) {
      throw InputError(
          "field {}: the row fits two shapes, ({}) and ({}); remove the fields of one, or choose by --row-shapes",
          shape.second, found->name(), shape.name());
    }
    found = &shape;
  }
  if (found != nullptr || first_with_columns(row, kShapes) != nullptr) return found;
  found = first_with_columns(row, kLooseShapes);
  return found != nullptr && row.find({found->first}) && row.find({found->second}) ? found : nullptr;
}

Row read_shape(const Field& row, const Shape* shape) {
  if (shape == nullptr) explain_no_shape(row);
  refuse_what_would_be_lost(row);
  return shape->read(row, row.get({shape->first}), row.get({shape->second}));
}

}  // namespace

Row recognise_row(Json json) {
  const Field row(std::move(json));
  refuse_rows_of_other_tasks(row);
  return read_shape(row, shape_of(row));
}

Row recognise_with_alpaca_prompt(Json json) {
  const Field row(std::move(json));
  refuse_rows_of_other_tasks(row);
  const auto instruction = row.find({"instruction"});
  const auto answer = instruction ? row.find({"output", "response", "answer"}) : std::nullopt;
  if (!answer) return read_shape(row, shape_of(row));
  refuse_what_would_be_lost(row);
  refuse_chat_fields(row);
  const auto input = find_filled(row, {"input", "context"});
  const std::string prompt = fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately completes the request."
      "\n\n### Instruction:\n{}\n\n{}### Response:\n",
      input ? ", paired with an input that provides further context" : "", instruction->text(),
      input ? fmt::format("### Input:\n{}\n\n", input->text()) : "");
  return PlainText{.field = answer->path(), .prompt = prompt, .completion = answer->answer_text()};
}

Json in_one_shape(Json row, const std::vector<std::string>& shapes) {
  if (!row.is_object()) return row;
  for (const std::string& name : shapes) {
    const auto is_filled = [&](std::string_view field) {
      return std::ranges::any_of(
          row.items(), [&](const auto& item) { return fold_name(item.key()) == field && !item.value().is_null(); });
    };
    const auto* kept = std::ranges::find_if(kShapes, [&](const Shape& shape) {
      return shape.first == name && is_filled(shape.first) && is_filled(shape.second);
    });
    if (kept == kShapes.end()) continue;
    Json rest = Json::object();
    for (auto& [key, value] : row.get_ref<Json::object_t&>()) {
      const auto is_part = [field = fold_name(key)](const Shape& shape) {
        return field == shape.first || field == shape.second;
      };
      if (is_part(*kept) || std::ranges::none_of(kShapes, is_part)) rest[key] = std::move(value);
    }
    return rest;
  }
  return row;
}

void check_shape_names(const std::vector<std::string>& shapes) {
  for (const std::string& name : shapes) {
    if (std::ranges::count(kShapes, name, &Shape::first) == 0)
      throw InputError("row_shapes: no shape's first field is {}; such are messages, instruction, prompt and text",
                       name);
  }
}

bool has_answer_to_train(Json json) {
  return shape_of(Field(std::move(json))) != nullptr;
}

Row recognise_question(Json json) {
  const Field row(std::move(json));
  const Shape* shape = shape_of(row);
  auto question = shape != nullptr ? std::nullopt : row.find({"prompt", "question", "instruction"});
  if (shape == nullptr && !question) question = first_filled(row, {"query", "input"});
  if (!question) return read_shape(row, shape);
  refuse_what_would_be_lost(row);
  const Field answer = row.find({"answer", "response", "output"}).value_or(Field(""));
  if (question->value().is_array()) return read_completion(row, *question, answer);
  return read_exchange(row, *question, answer);
}

bool has_messages(const Json& row) {
  return first_filled(Field(row), {"messages", "conversations", "conversation"}).has_value();
}

Json with_other_answer(const Json& row, const std::string& answer, const Json& tool_calls) {
  static const KnownColumns of_answer{"answer",  "output", "response", "completion", "reasoning", "reasoning_content",
                                      "thinking"};
  const bool is_document =
      has_column(row, {"text"}) && shape_of(Field(row)) == &*std::ranges::find(kShapes, "text", &Shape::first);
  Json fields = Json::object();
  for (const auto& [key, value] : row.items()) {
    const std::string name = fold_name(key);
    if (of_answer.contains(name)) continue;
    Json& kept = fields[is_document && name == "text" ? "prompt" : key] = value;
    if (value.is_null() || (name != "messages" && name != "conversations" && name != "conversation")) continue;
    kept = Field(value).decoded().value();
    while (kept.size() > 1 && is_message(kept.back()) && read_turn(Field(kept.back())).is_answer())
      kept.erase(kept.size() - 1);
    if (kept.back().contains("human")) {
      kept.back()["assistant"] = answer;
    } else {
      kept.push_back({{"role", "assistant"}, {"content", answer}});
      if (!tool_calls.empty()) kept.back()["tool_calls"] = tool_calls;
    }
  }
  fields["answer"] = answer;
  return fields;
}

}  // namespace braid::data
