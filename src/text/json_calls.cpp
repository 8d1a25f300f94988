#include "text/json_calls.h"

#include <sstream>

namespace braid::text {
namespace {

// Consumes and returns the JSON object or array at the start of `text`. Returns null if there is none.
Json take_json(std::string_view& text) {
  if (!text.starts_with('{') && !text.starts_with('[')) return nullptr;
  std::istringstream stream{std::string(text)};
  Json value;
  try {
    stream >> value;
  } catch (const Json::exception&) {
    return nullptr;
  }
  text.remove_prefix(stream.tellg());
  return value;
}

}  // namespace

std::vector<CalledTool> take_json_calls(std::string_view& text) {
  const Json value = take_json(text);
  std::vector<CalledTool> calls;
  for (const Json& call : value.is_array() ? value : Json::array({value})) {
    const Json* name = call.is_object() ? find_member(call, "name") : nullptr;
    if (name == nullptr || !name->is_string()) return {};
    // Models confuse the two keys, so both are accepted.
    const Json arguments = call.value("arguments", call.value("parameters", Json::object()));
    if (!arguments.is_object()) return {};
    calls.push_back({.name = *name, .arguments = to_line(arguments)});
  }
  return calls;
}

}  // namespace braid::text
