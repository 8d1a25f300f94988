#include "inference/generate/fields.h"

#include <algorithm>
#include <utility>

#include "base/suggest.h"

namespace braid::inference {

const Json* Fields::find(std::string_view name) {
  known_names_.emplace_back(name);
  return find_member(object_, name);
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(name, "true or false");
  return value->get<bool>();
}

std::optional<std::string> Fields::text(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(name, "a string");
  return value->get<std::string>();
}

std::optional<double> Fields::number(std::string_view name, double minimum, double maximum) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < minimum || value->get<double>() > maximum)
    refuse(name, fmt::format("a number from {} to {}", minimum, maximum));
  return value->get<double>();
}

std::optional<int64_t> Fields::integer(std::string_view name, int64_t minimum, int64_t maximum) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  const bool fits =
      value->is_number_unsigned() ? std::in_range<int64_t>(value->get<uint64_t>()) : value->is_number_integer();
  if (!fits || value->get<int64_t>() < minimum || value->get<int64_t>() > maximum)
    refuse(name, fmt::format("a whole number from {} to {}", minimum, maximum));
  return value->get<int64_t>();
}

void Fields::refuse(std::string_view name, std::string_view expected) const {
  const Json* value = find_member(object_, name);
  throw FieldError(name,
                   fmt::format("is {}, and must be {}", value != nullptr ? excerpt(*value) : "missing", expected));
}

void Fields::refuse_others() const {
  constexpr size_t kMaxShownBytes = 64;
  for (const auto& [name, value] : object_.items()) {
    if (value.is_null() || std::ranges::find(known_names_, name) != known_names_.end()) continue;
    const std::string shown = name.substr(0, kMaxShownBytes);
    throw FieldError(shown, fmt::format("this field is not supported{}", suggestion(shown, known_names_)));
  }
}

}  // namespace braid::inference
