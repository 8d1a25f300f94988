#include "text/python_calls.h"

#include <fmt/format.h>

#include "text/python_literal.h"

namespace braid::text {
namespace {

// Consumes a name and the `sign` after it, and returns the name, or an empty one if either is missing. Tools and their
// parameters may have names that Python does not allow, such as get-weather.
std::string take_name_before(std::string_view& text, std::string_view sign) {
  const std::string_view name = text.substr(0, text.find_first_of("=,()[]{}\"' \n\r\t"));
  text.remove_prefix(name.size());
  return std::string(skip_marker(text, sign) ? name : "");
}

// Whether `text` starts with what follows an argument: another argument, another call, or the end of the list.
bool follows_argument(std::string_view text) {
  if (skip_marker(text, ",") && !text.starts_with(')')) return !take_name_before(text, "=").empty();
  if (!skip_marker(text, ")")) return false;
  if (skip_marker(text, ",") && !text.starts_with(']')) return !take_name_before(text, "(").empty();
  return skip_marker(text, "]") && (text.empty() || text.starts_with('<'));
}

std::optional<Json> take_raw_string(std::string_view& text) {
  for (size_t end = text.find(text.front(), 1); end != std::string_view::npos; end = text.find(text.front(), end + 1)) {
    if (!follows_argument(text.substr(end + 1))) continue;
    Json value = std::string(text.substr(1, end - 1));
    text.remove_prefix(end + 1);
    return value;
  }
  return std::nullopt;
}

std::optional<CalledTool> take_python_call(std::string_view& text, bool raw_strings) {
  std::string name = take_name_before(text, "(");
  if (name.empty()) return std::nullopt;
  Json arguments = Json::object();
  while (!skip_marker(text, ")")) {
    const std::string key = take_name_before(text, "=");
    const bool is_raw = raw_strings && (text.starts_with('\'') || text.starts_with('"'));
    std::optional<Json> value = is_raw ? take_raw_string(text) : take_python_literal(text);
    if (key.empty() || !value || (!skip_marker(text, ",") && !text.starts_with(')'))) return std::nullopt;
    arguments[key] = std::move(*value);
  }
  return CalledTool{.name = std::move(name), .arguments = to_line(arguments)};
}

}  // namespace

std::vector<CalledTool> take_python_calls(std::string_view& text, bool raw_strings) {
  if (!skip_marker(text, "[")) return {};
  std::vector<CalledTool> calls;
  while (!skip_marker(text, "]")) {
    std::optional<CalledTool> call = take_python_call(text, raw_strings);
    if (!call || (!skip_marker(text, ",") && !text.starts_with(']'))) return {};
    calls.push_back(std::move(*call));
  }
  return calls;
}

std::string python_call(std::string_view name, const Json& arguments) {
  std::string list;
  for (const auto& [key, value] : arguments.items()) {
    std::string literal = value.is_null() ? "None" : to_line(value);
    if (value.is_boolean()) literal = value.get<bool>() ? "True" : "False";
    list += fmt::format("{}{}={}", list.empty() ? "" : ", ", key, literal);
  }
  return fmt::format("{}({})", name, list);
}

}  // namespace braid::text
