#include "data/formats/columns.h"

#include <algorithm>

#include "base/json.h"
#include "base/suggest.h"
#include "data/formats/column_kinds.h"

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
                               "choices"};

// These columns are appended to the question. Once renamed, they reach a reward and not the model.
const KnownColumns kJoinedToQuestion{"context", "input", "options", "choices"};

// These columns may be text or a list of messages.
const KnownColumns kTextOrMessages{
    "prompt",           "completion",           "chosen", "rejected", "chosen_messages", "rejected_messages",
    "preferred_output", "non_preferred_output", "input",  "content"};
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

void decode_cell(const std::string& name, Json& cell) {
  const std::string_view text = trim(cell.get_ref<const std::string&>());
  if (kNumberOrBoolean.contains(name)) {
    if (Json value = Json::parse(fold_case(text.substr(0, 40)), nullptr, false);
        value.is_number() || value.is_boolean())
      cell = std::move(value);
  } else if (kTextOrMessages.contains(name) && (text.starts_with('[') || text.starts_with('{'))) {
    if (text.starts_with("[{'role':") || text.starts_with("[{'content':") || text.starts_with("[{'from':"))
      throw InputError("field {}: is a list as Python prints it; write it with json.dumps, or save as Parquet", name);
    if (!Json::accept(text)) return;
    if (Json value = parse_json(text, "field " + name); encodes_messages(name, value)) cell = std::move(value);
  }
}

}  // namespace

Columns::Columns(const Json& renamings, bool any_name, bool has_feedback) : own_(kOwnColumns) {
  if (has_feedback) own_.insert({"label", "kto_tag"});
  for (const auto& [key, value] : renamings.items()) {
    if (!value.is_string() && !value.is_null())
      throw InputError("columns: {} must be given a name, or null to leave it out, not {}", key, excerpt(value));
    const std::string name = value.is_null() ? "" : value.get<std::string>();
    if (value.is_null() || own_.contains(fold_name(name)) || (any_name && !own_.contains(fold_name(key)))) {
      renamings_.push_back({.key = key, .from = fold_name(key), .to = name});
    } else if (own_.contains(fold_name(key))) {
      // The mapping is reversed, as in LLaMA-Factory: the key is Braid's name, and the value is the file's.
      renamings_.push_back({.key = key, .from = fold_name(name), .to = key});
      if (any_name && kJoinedToQuestion.contains(fold_name(key))) renamings_.back().name_for_rewards = name;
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
}

KnownColumns Columns::known() const {
  KnownColumns names = own_;
  for (const Renaming& renaming : renamings_) names.insert(renaming.from);
  names.erase("");
  return names;
}

Json Columns::row_of(const Record& record, std::set<std::string>& used) const {
  Json row = record.parse();
  if (!renamings_.empty()) row = renamed(std::move(row), used);
  if (record.kind != Record::Kind::cells) return row;
  for (auto& [name, cell] : row.get_ref<Json::object_t&>()) {
    if (cell.is_string()) decode_cell(fold_name(name), cell);
  }
  return row;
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
  for (const Renaming& renaming : renamings_) {
    if (!used.contains(renaming.key))
      throw InputError("columns: no row has a column {}. Each key is a name in the file, and its value is Braid's",
                       renaming.from);
  }
}

}  // namespace braid::data
