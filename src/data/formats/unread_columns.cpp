#include "data/formats/unread_columns.h"

#include <algorithm>
#include <cctype>

#include "data/formats/column_kinds.h"
#include "data/formats/image_columns.h"
#include "data/formats/row_images.h"
#include "data/formats/row_parts.h"
#include "data/formats/turns.h"
#include "text/chat_template.h"

namespace braid::data {
namespace {

// A shape that has a place for one of these columns reads it, and its text then appears in the row.
const KnownColumns kPartColumns{"prompt",    "instruction", "input",    "context",          "options",
                                "choices",   "system",      "history",  "system_prompt",    "tools",
                                "functions", "reasoning",   "thinking", "reasoning_content"};
const KnownColumns kTokenColumns{"labels", "completion_mask", "assistant_masks", "loss_mask", "attention_mask"};
const KnownColumns kWeightColumns{"weight", "loss_weight", "sample_weight", "loss_scale", "loss", "train", "training"};
const KnownColumns kClassColumns{"category", "class", "intent", "sentiment"};
// These keys of a nested value describe its structure, and are not content.
const KnownColumns kStructureKeys{"role", "from", "type", "id", "tool_call_id", "label"};

// Whether `part` occurs in `text`, other than inside a longer word or number.
bool has_whole(std::string_view text, std::string_view part) {
  const auto joins = [&](size_t at) {
    return at > 0 && at < text.size() && std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0 &&
           std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  if (part.empty()) return true;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    if (!joins(at) && !joins(at + part.size())) return true;
  }
  return false;
}

void append_texts(const Json& value, std::string& text) {
  if (value.is_structured()) {
    for (const Json& item : value) append_texts(item, text);
  } else if (!value.is_null()) {
    text += (value.is_string() ? value.get<std::string>() : to_line(value)) + '\n';
  }
}

bool is_answer_message(const Json& value) {
  if (!is_message(value)) return false;
  const Json& role = value.contains("role") ? value["role"] : value["from"];
  return role.is_string() && standard_role(fold_case(role.get<std::string>())) == "assistant";
}

// Whether all the text of a value is in `text`. A prompt has no answers, so it may be compared `without_answers`.
bool is_repeated_in(std::string_view text, const Json& value, bool without_answers) {
  const auto is_repeated = [&](const Json& inner) { return is_repeated_in(text, inner, without_answers); };
  if (value.is_null() || (without_answers && is_answer_message(value))) return true;
  if (value.is_structured() && has_whole(text, to_spaced_line(value))) return true;
  if (value.is_array()) return std::all_of(value.begin(), value.end(), is_repeated);
  if (value.is_object()) {
    return std::ranges::all_of(value.get_ref<const Json::object_t&>(), [&](const auto& member) {
      return kStructureKeys.contains(member.first) || kWeightColumns.contains(member.first) ||
             is_repeated(member.second);
    });
  }
  if (!value.is_string()) return has_whole(text, to_line(value));
  const std::string_view own = trim(value.get_ref<const std::string&>());
  if (has_whole(text, own)) return true;
  return (own.starts_with('[') || own.starts_with('{')) && Json::accept(own) &&
         is_repeated(parse_json(own, "a column"));
}

// Everything that was read from a row.
struct ReadContent {
  std::vector<std::string_view> fields;
  std::string text;
  std::string answers;
  bool is_document = false;
  bool is_tokens = false;
  bool has_image = false;

  void add(const Conversation& chat) {
    fields.emplace_back(chat.field);
    append_texts(chat.tools, text);
    has_image = has_image || has_images(chat);
    for (const Turn& turn : chat.turns) {
      fields.emplace_back(turn.field);
      std::string own = turn.reasoning + '\n' + turn.content + '\n';
      for (const ToolCall& call : turn.tool_calls) append_texts(call.call, own);
      text += own;
      if (turn.is_answer()) answers += own;
    }
  }
  void add(const PlainText& plain) {
    fields.emplace_back(plain.field);
    text += plain.prompt + '\n' + plain.completion + '\n';
    is_document = plain.prompt.empty();
    if (!is_document) answers += plain.completion + '\n';
  }
  void add(const LabelledTokens& tokens) {
    fields.emplace_back(tokens.field);
    is_tokens = true;
  }

  bool came_from(std::string_view column) const {
    return std::ranges::any_of(fields, [&](std::string_view field) {
      if (!field.starts_with(column)) return false;
      return field.size() == column.size() || field[column.size()] == '[' || field[column.size()] == '.';
    });
  }

  // "Is it red or blue?" does not repeat the answer "red", so a short answer counts only at a document's end.
  bool repeats_answer(const Json& value) const {
    if (!is_document) return is_repeated_in(answers, value, false);
    if (holds_content(value)) return is_repeated_in(text, value, false);
    std::string own;
    append_texts(value, own);
    std::string_view ending = trim(text);
    if (ending.ends_with('>')) ending = trim(ending.substr(0, ending.rfind('<')));
    if (ending.ends_with('.') && !trim(own).ends_with('.')) ending.remove_suffix(1);
    return has_whole(ending.substr(ending.size() - std::min(ending.size(), trim(own).size() + 1)), trim(own));
  }
};

bool has_any_text(const Json& value) {
  if (value.is_structured()) return std::any_of(value.begin(), value.end(), has_any_text);
  return value.is_string() && !trim(value.get_ref<const std::string&>()).empty();
}

// A list that has the row's answer among its items is a set of choices, whatever it is called.
bool lists_the_answer(const Json& row, const Json& value) {
  const Json* answer = find_member(row, "answer");
  return answer != nullptr && answer->is_string() && value.is_array() && value.size() > 1 &&
         std::find(value.begin(), value.end(), *answer) != value.end();
}

// In a corpus, a category is one piece of metadata among others. With only a text and its id beside it, it is the
// label.
bool is_class_label(const Json& row, const std::string& name) {
  return kClassColumns.contains(name) &&
         std::ranges::all_of(row.get_ref<const Json::object_t&>(), [&](const auto& member) {
           const std::string other = fold_name(member.first);
           return other == name || other == "text" || other == "id" || other.ends_with("_id");
         });
}

ColumnName meaning_in(const Json& row, std::string_view key, const ColumnConsumers& others) {
  const std::string name = fold_name(key);
  if (name.size() == 1 && name[0] >= 'a' && name[0] <= 'j' && has_column(row, {"a"}) && has_column(row, {"b"}))
    return {.part = ColumnName::Part::prompt, .is_content = true, .takes_numbers = true};
  if (is_class_label(row, name)) return {.part = ColumnName::Part::answer, .is_content = true, .takes_numbers = true};
  if (others.compare_answers) {
    // A prompt is often made from a question in other words, and the input of a problem is that of its tests.
    if (name == "question" || name == "problem" || name == "query") return {};
    if (name == "input" && has_column(row, {"problem", "query"})) return {.part = ColumnName::Part::answer};
  }
  return meaning_of_name(key);
}

[[noreturn]] void refuse_lost(std::string_view path, const std::string& key, const Json& value,
                              std::string_view advice) {
  throw LostContent("field {}: would be lost, as nothing reads it, and it holds {}. {}leave it out with --columns '{}'",
                    path, excerpt(value), advice, to_line(Json{{key, nullptr}}));
}

std::string_view advice_for(const Json& row, const std::string& name, const ColumnName& meaning, bool is_document) {
  if (is_document && meaning.part == ColumnName::Part::answer && name != "replies")
    return "To train it as the answer, rename it to answer and the text to question with --columns; or ";
  if ((name == "context" || name == "input") && has_column(row, {"prompt", "problem", "query"}))
    return "It joins a question, so rename the prompt's column to question with --columns; or ";
  return "Rename it with --columns to a part that is read, such as context, system or answer; move it into one; or ";
}

void account_for_column(const Json& row, const std::string& key, const Json& value, const ReadContent& read,
                        const ColumnConsumers& others, DataReport& report) {
  using Part = ColumnName::Part;
  const std::string name = fold_name(key);
  if (kWeightColumns.contains(name) && value == 1) return;
  if (name == "chat_template_kwargs") return;
  // braid generate writes a row's earlier answer here, for comparison.
  if (name == "reference" && row.contains("finish_reason") && !others.compare_answers)
    return note_unread_column(key, report);
  if (read.is_tokens && kTokenColumns.contains(name)) return;
  if (read.is_tokens && name == "weights")
    refuse_lost(name, key, value, "Only a Session of the Python API trains with weights. Use one, or ");
  // KTO's label for a good answer asks for what fine-tuning does anyway.
  if (name == "label" && !read.answers.empty() && (value == Json(true) || value == 1)) return;
  if (kPartColumns.contains(name) && is_repeated_in(read.text, value, false)) return;

  const ColumnName meaning = meaning_in(row, key, others);
  // A document has no prompt for an image to be part of.
  const bool could_be_seen =
      others.awaits_image && !read.has_image && !read.is_tokens && (!read.is_document || others.compare_answers);
  if (could_be_seen && meaning.part != Part::answer && count_images(value) > 0 &&
      !is_repeated_in(read.text, value, false))
    refuse_lost(trim(key), key, value, "To show it to the model, rename it to image with --columns; or ");
  // A reward may read any column, but a column that is clearly part of the prompt must still reach the model.
  const bool is_for_model = meaning.part == Part::prompt && name.find('_') == std::string::npos;
  if ((others.own_reward && !is_for_model) || (others.compare_answers && meaning.part == Part::answer)) {
    if (report.reward_columns.size() < DataReport::kMostListed) report.reward_columns.insert(key);
    return;
  }
  note_unread_column(key, report);
  if (meaning.part == Part::metadata) return;
  const bool by_name = meaning.is_content && (meaning.takes_numbers || has_any_text(value));
  if (!by_name && !holds_content(value) && !lists_the_answer(row, value)) return;
  const bool is_repeated = meaning.part == Part::answer ? read.repeats_answer(value)
                                                        : is_repeated_in(read.text, value, others.compare_answers);
  if (is_repeated) return;
  std::string advice(advice_for(row, name, meaning, read.is_document));
  if (others.own_reward) advice += "rename it to a name of your own, if only your reward is to read it; or ";
  refuse_lost(trim(key), key, value, advice);
}

void account_for_message(const Turn& turn, const ReadContent& read, const ColumnConsumers& others, DataReport& report) {
  for (const auto& [key, value] : turn.other_keys.items()) {
    if (kWeightColumns.contains(key) || key == "tool_call_id") continue;
    const text::ChatTemplate* reader = others.chat_template;
    if (reader != nullptr && (has_whole(reader->source(), key) || has_whole(reader->tool_use_source(), key))) continue;
    note_unread_column(key, report);
    if (meaning_of_name(key).part == ColumnName::Part::metadata || !holds_content(value)) continue;
    if (!is_repeated_in(read.text, value, false))
      refuse_lost(turn.field + '.' + key, key, value, "Move it into the message's content, or ");
  }
}

}  // namespace

void check_unread_columns(const Json& row, std::span<const Row> read, const ColumnConsumers& others,
                          DataReport& report) {
  ReadContent content;
  for (const Row& one : read) std::visit([&](const auto& shape) { content.add(shape); }, one);
  for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
    const bool is_blank = value.is_string() ? !has_any_text(value) : value.empty();
    if (!is_blank && !content.came_from(trim(key))) account_for_column(row, key, value, content, others, report);
  }
  for (const Row& one : read) {
    const auto* chat = std::get_if<Conversation>(&one);
    if (chat == nullptr) continue;
    for (const Turn& turn : chat->turns) account_for_message(turn, content, others, report);
  }
}

void note_unread_column(const std::string& name, DataReport& report) {
  if (report.unread_columns.size() < DataReport::kMostListed) report.unread_columns.insert(name);
}

}  // namespace braid::data
