#include "text/jinja/json_value.h"

#include "base/json.h"
#include "text/jinja/error.h"

namespace braid::text::jinja {

Value to_value(const Json& json) {
  if (json.is_string()) return Value::borrow(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    throw Error("the integer {} is too large for a template", json.get<uint64_t>());
  }
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return items;
  }
  if (json.is_null()) return None{};
  Entries entries;
  entries.reserve(json.size());
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(Value::borrow(key), to_value(member));
  }
  return entries;
}

}  // namespace braid::text::jinja
