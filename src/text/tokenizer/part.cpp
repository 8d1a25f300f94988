#include "text/tokenizer/part.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace braid::text::tokenizer {

Part::Part(const nlohmann::json& value, std::string_view file, std::string path)
    : value_(&value), file_(file), path_(std::move(path)) {}

std::optional<Part> Part::find(std::string_view key) const {
  if (!value_->is_object()) refuse(fmt::format("expected an object, found {}", value_->type_name()));
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Part(*member, file_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key));
}

Part Part::operator[](std::string_view key) const {
  std::optional<Part> member = find(key);
  if (!member) refuse(fmt::format("'{}' is missing", key));
  return *std::move(member);
}

std::vector<Part> Part::items() const {
  if (!value_->is_array()) refuse(fmt::format("expected an array, found {}", value_->type_name()));
  std::vector<Part> parts;
  for (const nlohmann::json& item : *value_)
    parts.emplace_back(item, file_, fmt::format("{}[{}]", path_, parts.size()));
  return parts;
}

std::vector<Part> Part::steps(std::string_view key) const {
  constexpr int kMaxDepth = 8;
  if (type() != "Sequence") return {*this};
  if (std::ranges::count(path_, '[') >= kMaxDepth) refuse(fmt::format("nested more than {} levels deep", kMaxDepth));
  std::vector<Part> flat;
  for (const Part& item : (*this)[key].items()) std::ranges::move(item.steps(key), std::back_inserter(flat));
  return flat;
}

const std::string& Part::text() const {
  if (!value_->is_string()) refuse(fmt::format("expected a string, found {}", value_->type_name()));
  return value_->get_ref<const std::string&>();
}

const std::string& Part::character() const {
  if (text().empty() || character_at(text(), 0).size != text().size()) refuse("expected one character");
  return text();
}

int32_t Part::index() const {
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() >= kIdLimit) {
    refuse(fmt::format("expected a whole number from 0 to {}", kIdLimit - 1));
  }
  return value_->get<int32_t>();
}

bool Part::flag(std::string_view key, bool default_value) const {
  const std::optional<Part> member = find(key);
  if (!member) return default_value;
  if (!member->json().is_boolean()) member->refuse("expected true or false");
  return member->json().get<bool>();
}

void Part::refuse(std::string_view cause) const {
  throw InputError("{}: {}{}{}", file_, path_, path_.empty() ? "" : ": ", cause);
}

void Part::refuse_type(std::string_view supported) const {
  refuse(fmt::format("the type {} is not supported (supported: {})", type(), supported));
}

}  // namespace braid::text::tokenizer
