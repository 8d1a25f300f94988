#include "data/formats/message_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "base/home.h"
#include "data/formats/row_parts.h"
#include "data/formats/turns.h"

namespace braid::data {
namespace {

using ColumnNames = std::initializer_list<std::string_view>;

// In each list, the first name that a row has is used.
const ColumnNames kConversationIds = {"conversation_id", "conv_id",     "chat_id",    "thread_id",
                                      "dialog_id",       "dialogue_id", "session_id", "conversation"};
const ColumnNames kSpeakers = {"role", "from", "speaker", "sender"};
const ColumnNames kTexts = {"content", "value", "message", "text"};
const ColumnNames kPositions = {"turn",          "turn_index", "turn_id",  "turn_number", "message_index",
                                "message_order", "position",   "sequence", "order"};

// Returns the message's position in its conversation, or nullopt for an id such as "t1", which gives no order.
std::optional<double> position_of(const Field& row) {
  const std::optional<Field> field = first_filled(row, kPositions);
  const std::string text = field ? fold_case(field->text()) : "";
  double position = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), position);
  const bool is_number = error == std::errc() && end == text.data() + text.size() && std::isfinite(position);
  return is_number ? std::optional(position) : std::nullopt;
}

// Converts a row to a message with the standard keys. Columns that apply to the whole chat go into `chat`.
Json to_message(const Field& row, Json& chat) {
  Json message = Json::object();
  if (const auto role = first_filled(row, kSpeakers)) message["role"] = role->value();
  for (const std::string_view name : kTexts) {
    if (const auto content = row.find({name})) message.emplace("content", Json(content->value()));
  }
  for (const auto& [key, value] : row.value().items()) {
    const std::string name = fold_name(key);
    if (value.is_null() || std::ranges::count(kSpeakers, name) + std::ranges::count(kTexts, name) > 0) continue;
    const bool is_id =
        has_column(row.value(), kConversationIds) ? std::ranges::count(kConversationIds, name) > 0 : name == "id";
    if (is_id || std::ranges::count(kPositions, name) > 0) continue;
    if (std::ranges::count(kChatFields, name) == 0) {
      message[name] = value;
    } else if (!Field(value).is_empty()) {
      const auto stored = chat.emplace(name, Json(value)).first;
      if (*stored != value) throw InputError("field {}: differs between the rows of this conversation", name);
    }
  }
  return message;
}

bool is_answer(const Json& message) {
  const Json* role = find_member(message, "role");
  return role != nullptr && role->is_string() && standard_role(fold_case(role->get<std::string>())) == "assistant";
}

// Messages are spilled to a scratch file, so that memory holds only their locations.
class ConversationReader final : public RecordReader {
 public:
  void add(const Json& json, int64_t line) {
    const Field row(json);
    const std::optional<Field> id = first_filled(row, kConversationIds);
    const std::string name(
        trim((id ? *id : row.get({has_column(json, kConversationIds) ? "conversation_id" : "id"})).text()));
    if (const auto parent = first_filled(row, {"parent_id", "parent_message_id"})) {
      const bool is_first_child = parents_.insert(name + '\0' + parent->text()).second;
      if (!is_first_child)
        parent->fail("another message has the same, so this conversation branches; keep one path through it");
    }
    const std::string text = to_line(json);
    const size_t conversation_index =
        conversation_indices_.try_emplace(name, conversation_indices_.size()).first->second;
    places_.push_back({.conversation = conversation_index,
                       .position = position_of(row).value_or(NAN),
                       .line = line,
                       .offset = bytes_,
                       .bytes = std::ssize(text)});
    unwritten_ += text;
    bytes_ += std::ssize(text);
    if (unwritten_.size() > 1 << 20) {
      append_to_scratch(spill_file_, unwritten_);
      unwritten_.clear();
    }
  }

  void finish() {
    append_to_scratch(spill_file_, unwritten_);
    conversation_indices_ = {};
    parents_ = {};
    std::ranges::sort(places_, {}, [](const Place& place) { return std::pair(place.conversation, place.offset); });
  }

  std::optional<Record> next() override {
    if (places_.empty()) return std::nullopt;
    const auto is_another = [&](const Place& place) { return place.conversation != places_[0].conversation; };
    std::vector<Place> own(places_.begin(), std::ranges::find_if(places_, is_another));
    places_.erase(places_.begin(), places_.begin() + std::ssize(own));
    const int64_t first_line = own[0].line;
    if (std::ranges::none_of(own, [](const Place& place) { return std::isnan(place.position); }))
      std::ranges::stable_sort(own, {}, &Place::position);

    Json chat{{"messages", Json::array()}};
    std::vector<int64_t> lines;
    for (size_t total = 0; const Place& place : own) {
      total += place.bytes;
      if (total > kMaxRowBytes) return Record::too_large(first_line);
      std::string text(place.bytes, '\0');
      spill_file_.read_at(place.offset, text.data(), place.bytes);
      try {
        Json message = to_message(Field(Json::parse(text)), chat);
        chat["messages"].push_back(std::move(message));
      } catch (const InputError& error) {
        return Record{place.line, Record::Kind::fault, error.what()};
      }
      lines.push_back(place.line);
    }
    if (own.size() == 1 && is_answer(chat["messages"][0])) {
      return Record{
          first_line, Record::Kind::fault,
          "no other row has this answer's conversation id. If that is in another column, name it with --columns"};
    }
    Record record = Record::of(first_line, Record::Kind::json, chat);
    record.message_lines = std::move(lines);
    return record;
  }

 private:
  struct Place {
    size_t conversation;
    double position;
    int64_t line;
    int64_t offset;
    int64_t bytes;
  };

  File spill_file_ = scratch_file();
  std::string unwritten_;
  int64_t bytes_ = 0;
  std::deque<Place> places_;
  std::unordered_map<std::string, size_t> conversation_indices_;
  std::set<std::string> parents_;
};

}  // namespace

bool is_message_row(const Json& row) {
  if (!has_column(row, kSpeakers) ||
      has_column(row, {"messages", "conversations", "instruction", "question", "prompt"}))
    return false;
  // If the row has `text`, a plain `id` more likely names a document than a conversation.
  if (has_column(row, {"id"}) && has_column(row, {"content", "value", "message"}) && !has_column(row, {"text"}))
    return true;
  const std::optional<Field> id = first_filled(Field(row), kConversationIds);
  return has_column(row, kConversationIds) && has_column(row, kTexts) && !(id && id->value().is_array());
}

std::unique_ptr<RecordReader> gather_conversations(Record first, RecordReader& rest, const std::string& name,
                                                   const Columns& columns, std::set<std::string>& used_columns) {
  auto reader = std::make_unique<ConversationReader>();
  for (std::optional<Record> record = std::move(first); record; record = rest.next()) {
    try {
      reader->add(columns.row_of(*record, used_columns), record->line);
    } catch (const InputError& error) {
      throw InputError("{}:{}: {}\nEach row here is a message, so this one cannot be skipped: its chat would lack it",
                       name, record->line, error.what());
    }
  }
  reader->finish();
  return reader;
}

}  // namespace braid::data
