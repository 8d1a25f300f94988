#include "data/formats/columns.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/suggest.h"
#include "data/formats/column_kinds.h"
#include "data/formats/image_columns.h"
#include "data/formats/row_images.h"
#include "data/formats/row_parts.h"
#include "data/formats/vendor_rows.h"
#include "text/jinja/strings.h"
#include "text/python_literal.h"

namespace braid::data {
namespace {

// The columns that Braid reads as a row, or as a part of one.
const KnownColumns kOwnColumns{"messages",
                               "conversations",
                               "conversation",
                               "instruction",
                               "input",
                               "context",
                               "output",
                               "response",
                               "question",
                               "answer",
                               "prompt",
                               "completion",
                               "text",
                               "input_ids",
                               "labels",
                               "system",
                               "system_prompt",
                               "history",
                               "tools",
                               "reasoning",
                               "reasoning_content",
                               "thinking",
                               "chosen",
                               "rejected",
                               "chosen_messages",
                               "rejected_messages",
                               "chosen_response",
                               "rejected_response",
                               "preferred_output",
                               "non_preferred_output",
                               "problem",
                               "query",
                               "ground_truth",
                               "solution",
                               "reference",
                               "target",
                               "conversation_id",
                               "role",
                               "from",
                               "speaker",
                               "sender",
                               "content",
                               "message",
                               "value",
                               "turn",
                               "tool_calls",
                               "tool_call_id",
                               "weight",
                               "options",
                               "choices",
                               "image",
                               "images",
                               "chat_template_kwargs"};

// These columns are appended to the question. Once renamed, they reach a reward and not the model.
const KnownColumns kJoinedToQuestion{"context", "input", "options", "choices"};

// These columns may be text or a list of messages.
const KnownColumns kTextOrMessages{
    "prompt",           "completion",           "chosen", "rejected", "chosen_messages", "rejected_messages",
    "preferred_output", "non_preferred_output", "input",  "content"};
const KnownColumns kAlwaysNested{"messages", "conversations",        "conversation", "history",
                                 "tools",    "chat_template_kwargs", "answers",      "reward_model"};
const KnownColumns kNumberOrBoolean{"weight", "loss_weight", "sample_weight", "loss_scale",
                                    "loss",   "train",       "training",      "label"};

// Whether the JSON in a table's cell is a message, a list of messages or of typed parts, or OpenAI's prompt for a
// preference pair.
bool encodes_messages(const std::string& column, const Json& value) {
  const Json& first = value.is_array() && !value.empty() ? value[0] : value;
  if (column == "content")
    return value.is_array() && first.contains("type") && (first.contains("text") || first.contains("value"));
  if (column == "input") return value.contains("messages");
  return (first.contains("role") && first.contains("content")) || (first.contains("from") && first.contains("value"));
}

// Parses a cell of JSON, or of a Python literal, which is how pandas writes a list or a dict to CSV.
std::optional<Json> nested_value(const std::string& name, std::string_view text) {
  if (Json::accept(text)) return parse_json(text, "field " + name);
  std::string_view rest = text;
  std::optional<Json> value = text::take_python_literal(rest);
  if (value && trim(rest).empty()) return value;
  if (text.starts_with("[{'role':") || text.starts_with("[{'content':") || text.starts_with("[{'from':")) {
    throw InputError(
        "field {}: is a list as Python prints it, but is cut off or holds more than plain values; write it with "
        "json.dumps, or save as Parquet",
        name);
  }
  return std::nullopt;
}

void decode_cell(const std::string& name, Json& cell) {
  const std::string_view text = trim(cell.get_ref<const std::string&>());
  if (kNumberOrBoolean.contains(name)) {
    if (Json value = Json::parse(fold_case(text.substr(0, 40)), nullptr, false);
        value.is_number() || value.is_boolean())
      cell = std::move(value);
  } else if (text.starts_with('[') || text.starts_with('{')) {
    if (!kAlwaysNested.contains(name) && !kTextOrMessages.contains(name)) return;
    std::optional<Json> value = nested_value(name, text);
    if (value && (kAlwaysNested.contains(name) || encodes_messages(name, *value))) cell = std::move(*value);
  }
}

bool maps_to_answer(const Json& value) {
  return value.is_string() && fold_name(value.get<std::string>()) == "answer";
}

}  // namespace

Columns::Columns(const ColumnOptions& options, bool for_rewards, bool has_feedback)
    : own_(kOwnColumns), for_rewards_(for_rewards) {
  if (has_feedback) own_.insert({"label", "kto_tag"});
  if (!options.prompt_template.empty()) prompt_template_.emplace(options.prompt_template, "prompt_template");
  if (!options.answer_template.empty()) answer_template_.emplace(options.answer_template, "answer_template");
  if (answer_template_) answer_template_->require_a_column();
  const Json placeholders = Json::parse(options.placeholders);
  for (const auto& [text, replacement] : placeholders.items()) {
    if (text.empty() || !replacement.is_string())
      throw InputError("placeholders: {} must be some text, and be mapped to text", excerpt(text));
    placeholders_.emplace_back(text, replacement);
  }
  const Json renamings = Json::parse(options.renamings);
  const int64_t answers = std::count_if(renamings.begin(), renamings.end(), maps_to_answer);
  if (answers > 0 && answer_template_) throw InputError("columns and answer_template both give the answer; set one");
  for (const auto& [key, value] : renamings.items()) {
    if (answers > 1 && maps_to_answer(value)) {
      answer_columns_.push_back(key);
    } else {
      add_renaming(key, value);
    }
  }
}

void Columns::add_renaming(const std::string& key, const Json& value) {
  if (!value.is_string() && !value.is_null())
    throw InputError("columns: {} must be given a name, or null to leave it out, not {}", key, excerpt(value));
  const std::string name = value.is_null() ? "" : value.get<std::string>();
  if (value.is_null() || own_.contains(fold_name(name)) || (for_rewards_ && !own_.contains(fold_name(key)))) {
    renamings_.push_back({.key = key, .from = fold_name(key), .to = name});
  } else if (own_.contains(fold_name(key))) {
    // The mapping is reversed, as in LLaMA-Factory: the key is Braid's name, and the value is the file's.
    renamings_.push_back({.key = key, .from = fold_name(name), .to = key});
    if (for_rewards_ && kJoinedToQuestion.contains(fold_name(key))) renamings_.back().name_for_rewards = name;
  } else {
    throw InputError("columns: neither {} nor {} is a column that Braid reads{}", key, name,
                     suggestion(name, std::vector(own_.begin(), own_.end())));
  }
  const Renaming& last = renamings_.back();
  const auto clashes = [&](const Renaming& other) {
    return other.from == last.from || (!last.to.empty() && fold_name(other.to) == fold_name(last.to));
  };
  if (const auto other = std::ranges::find_if(renamings_, clashes); &*other != &last)
    throw InputError("columns: {} and {} name the same column", other->key, key);
}

KnownColumns Columns::known() const {
  KnownColumns names = own_;
  for (const Renaming& renaming : renamings_) names.insert(renaming.from);
  for (const std::string& column : answer_columns_) names.insert(fold_name(column));
  for (const auto* made : {&prompt_template_, &answer_template_}) {
    if (*made) names.insert((*made)->columns().begin(), (*made)->columns().end());
  }
  names.erase("");
  return names;
}

// An answer is a class's name. Everywhere else the class stays an index, as it is for KTO's label, for a reward or a
// template, and for the answer to a list of choices.
void Columns::name_classes(Json& row) const {
  const Json names = row.value(kClassNamesKey, Json());
  row.erase(kClassNamesKey);
  if (!names.is_object() || has_column(row, {"choices", "options"})) return;
  for (const auto& [column, name] : names.items()) {
    const std::string folded = fold_name(column);
    const auto renaming = std::ranges::find(renamings_, folded, &Renaming::from);
    const std::string target = renaming == renamings_.end() ? folded : fold_name(renaming->to);
    const bool is_answer = target == "answer" || target == "response" || target == "output" || target == "completion";
    if (is_answer || std::ranges::count(answer_columns_, folded, fold_name) > 0) row[column] = name;
  }
}

Json Columns::row_of(const Record& record, std::set<std::string>& used) const {
  Json row = record.parse();
  if (row.contains(kClassNamesKey)) name_classes(row);
  if (!placeholders_.empty()) fill_placeholders(row, used);
  const Json parts = combined(row, used);
  if (!renamings_.empty()) row = renamed(std::move(row), used);
  for (auto& [name, cell] : row.get_ref<Json::object_t&>()) {
    if (record.kind == Record::Kind::cells && cell.is_string()) decode_cell(fold_name(name), cell);
  }
  to_usual_fields(row, for_rewards_);
  if (!prompt_template_ && parts.empty()) return row;
  // The columns that went into the new parts are dropped, unless a reward can read them under a name of their own.
  Json result = Json::object();
  for (auto& [name, value] : row.get_ref<Json::object_t&>()) {
    const std::string folded = fold_name(name);
    const bool is_renamed = std::ranges::count(renamings_, name, &Renaming::to) > 0;
    const bool is_shown = is_image_column(name) && count_images(value) > 0;
    const bool is_used_up = is_combined(folded) && !is_renamed && !is_shown && (!for_rewards_ || own_.contains(folded));
    if (!is_used_up && !parts.contains(folded)) result[name] = std::move(value);
  }
  result.update(parts);
  return result;
}

void Columns::fill_placeholders(Json& value, std::set<std::string>& used) const {
  if (value.is_structured()) {
    for (Json& item : value) fill_placeholders(item, used);
  }
  if (!value.is_string()) return;
  auto& text = value.get_ref<std::string&>();
  for (const auto& [placeholder, replacement] : placeholders_) {
    if (text.find(placeholder) == std::string::npos) continue;
    text = text::jinja::replace(text, placeholder, replacement, -1);
    used.insert(placeholder);
  }
}

void Columns::drop_combined(std::set<std::string>& names) const {
  std::erase_if(names, [&](const std::string& name) { return is_combined(fold_name(name)); });
}

bool Columns::is_combined(const std::string& folded_name) const {
  return std::ranges::count(answer_columns_, folded_name, fold_name) > 0 ||
         (prompt_template_ && prompt_template_->columns().contains(folded_name)) ||
         (answer_template_ && answer_template_->columns().contains(folded_name));
}

// In the prompt's template, a column of images stands for their place.
std::string Columns::templated_prompt(Json row) const {
  bool has_image = false;
  for (auto& [name, cell] : row.get_ref<Json::object_t&>()) {
    const int64_t images = count_images(cell);
    has_image = has_image || images > 0;
    const auto renaming = std::ranges::find(renamings_, fold_name(name), &Renaming::from);
    if (images > 0 && is_image_column(renaming == renamings_.end() ? name : renaming->to))
      cell = fmt::to_string(fmt::join(std::vector(images, kImageTag), ""));
  }
  if (!has_image) prompt_template_->require_a_column();
  return prompt_template_->render(row);
}

Json Columns::combined(const Json& row, std::set<std::string>& used) const {
  Json parts = Json::object();
  if (prompt_template_) parts["prompt"] = templated_prompt(row);
  if (answer_template_) parts["answer"] = answer_template_->render(row);
  std::optional<std::string> missing;
  for (const std::string& key : answer_columns_) {
    const auto& cells = row.get_ref<const Json::object_t&>();
    const auto cell = std::ranges::find(cells, fold_name(key), [](const auto& one) { return fold_name(one.first); });
    if (cell == cells.end()) {
      missing = key;
    } else {
      used.insert(key);
      parts["answer"][key] = cell->second;
    }
  }
  if (answer_columns_.empty() || !parts.contains("answer")) return parts;
  if (missing)
    throw InputError("field {}: is missing, and columns makes it part of the answer; {}", *missing,
                     list_fields(Field(row)));
  // A row that leaves all of them blank has not been answered.
  Json& answer = parts["answer"];
  if (std::all_of(answer.begin(), answer.end(), [](const Json& cell) { return cell.is_null(); })) answer = nullptr;
  return parts;
}

// Applies the renamings. A column that already had one of the new names is dropped.
Json Columns::renamed(Json row, std::set<std::string>& used) const {
  Json result = Json::object();
  std::set<std::string> taken;
  for (auto& [name, value] : row.get_ref<Json::object_t&>()) {
    const auto renaming = std::ranges::find(renamings_, fold_name(name), &Renaming::from);
    if (renaming == renamings_.end()) continue;
    used.insert(renaming->key);
    taken.insert({renaming->from, fold_name(renaming->to)});
    if (!renaming->to.empty()) result[renaming->to] = std::move(value);
  }
  for (auto& [name, value] : row.get_ref<Json::object_t&>()) {
    if (taken.contains(fold_name(name))) continue;
    const auto hides = [folded = fold_name(name)](const Renaming& renaming) {
      return !renaming.name_for_rewards.empty() && fold_name(renaming.key) == folded;
    };
    if (const auto renaming = std::ranges::find_if(renamings_, hides); renaming != renamings_.end()) {
      used.insert(renaming->key);
      result[renaming->name_for_rewards] = std::move(value);
    } else {
      result[name] = std::move(value);
    }
  }
  for (Json& column : result) {
    if (!column.is_array()) continue;
    for (Json& item : column) {
      if (is_message(item)) leave_out_of_message(item, used);
    }
  }
  return result;
}

void Columns::leave_out_of_message(Json& message, std::set<std::string>& used) const {
  static const KnownColumns own_keys{"role", "from", "content", "value"};
  Json kept = Json::object();
  for (auto& [name, value] : message.get_ref<Json::object_t&>()) {
    const auto renaming = std::ranges::find(renamings_, fold_name(name), &Renaming::from);
    if (renaming != renamings_.end() && renaming->to.empty() && !own_keys.contains(renaming->from)) {
      used.insert(renaming->key);
    } else {
      kept[name] = std::move(value);
    }
  }
  message = std::move(kept);
}

void Columns::refuse_unused(const std::set<std::string>& used) const {
  const auto check = [&](const std::string& key, const std::string& column) {
    if (!used.contains(key))
      throw InputError("columns: no row has a column {}. Each key is a name in the file, and its value is Braid's",
                       column);
  };
  for (const Renaming& renaming : renamings_) check(renaming.key, renaming.from);
  for (const std::string& column : answer_columns_) check(column, column);
  for (const auto& [placeholder, replacement] : placeholders_) {
    if (!used.contains(placeholder)) throw InputError("placeholders: no row has {}", excerpt(placeholder));
  }
}

}  // namespace braid::data
