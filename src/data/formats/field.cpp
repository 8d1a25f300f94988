#include "data/formats/field.h"

#include <algorithm>
#include <cmath>

#include "data/formats/column_kinds.h"

namespace braid::data {

std::optional<Field> Field::find(std::initializer_list<std::string_view> names) const {
  if (!value_->is_object()) fail_expecting("a JSON object");
  std::optional<Field> found;
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    if (member.is_null() || std::ranges::find(names, fold_name(key)) == names.end()) continue;
    const Field candidate({value_, &member}, path_of(trim(key)));
    if (!found || found->is_empty()) {
      found = candidate;
    } else if (!candidate.is_empty() && member != found->value()) {
      candidate.fail("means the same as {} but has another value; keep one", found->path());
    }
  }
  return found;
}

Field Field::get(std::initializer_list<std::string_view> names) const {
  std::optional<Field> member = find(names);
  if (!member) throw InputError("field {}: is missing or null", path_of(*names.begin()));
  return *std::move(member);
}

std::string Field::text_of(std::initializer_list<std::string_view> names) const {
  const std::optional<Field> member = find(names);
  return member ? member->text() : "";
}

std::string Field::text() const {
  if (value_->is_number_float() && std::abs(value_->get<double>()) >= 0x1p63)
    fail("is a number too large to keep its digits; write it as a string");
  if (value_->is_number()) return to_line(*value_);
  if (!value_->is_string()) fail_expecting("text");
  return value_->get<std::string>();
}

std::string Field::answer_text() const {
  const bool is_messages = is_message(value_->is_array() && !value_->empty() ? value_->front() : *value_);
  return value_->is_structured() && !is_messages ? to_spaced_line(*value_) : text();
}

std::vector<Field> Field::items() const {
  if (!value_->is_array()) fail_expecting("a list");
  std::vector<Field> items;
  for (const Json& item : *value_) items.push_back(Field({value_, &item}, fmt::format("{}[{}]", path_, items.size())));
  return items;
}

bool Field::is_empty() const {
  return value_->is_string() ? trim(value_->get_ref<const std::string&>()).empty() : value_->empty();
}

Field Field::decoded() const {
  if (!value_->is_string()) return *this;
  try {
    return {std::make_shared<const Json>(parse_json(value_->get_ref<const std::string&>(), path_)), path_};
  } catch (const InputError&) {
    fail("is a string that does not hold valid JSON: {}", excerpt(*value_));
  }
}

void Field::fail_expecting(std::string_view expected) const {
  fail("expected {}, found {}", expected, excerpt(*value_));
}

std::string Field::path_of(std::string_view member) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", member);
}

}  // namespace braid::data
