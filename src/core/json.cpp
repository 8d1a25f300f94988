#include "core/json.h"

#include "core/error.h"

namespace braid {
namespace {

// The library's message without its "[json.exception.parse_error.101] " tag.
std::string_view cause(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 240);
}

// Copying and printing recurse once a level, so depth is bounded on the way in.
bool too_deep(const Json& value, int allowed) {
  if (!value.is_structured()) return false;
  return allowed == 0 ||
         std::any_of(value.begin(), value.end(), [&](const Json& child) { return too_deep(child, allowed - 1); });
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  try {
    Json value = Json::parse(text);
    if (too_deep(value, kMaxJsonDepth)) throw InputError("{}: nested more than {} levels deep", origin, kMaxJsonDepth);
    return value;
  } catch (const Json::exception& error) {
    throw InputError("{}: not valid JSON: {}", origin, cause(error));
  }
}

Json read_json_object(const Path& path) {
  Json value = parse_json(read_file(path), path.native());
  if (!value.is_object()) throw InputError("{}: expected a JSON object, found {}", path, excerpt(value));
  return value;
}

void write_json(const Path& path, const Json& value) {
  write_file_atomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

const Json* find_member(const Json& object, std::string_view key) {
  const auto member = object.find(key);
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

std::string to_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string excerpt(const Json& value) {
  std::string text = to_line(value);
  size_t end = 120;
  if (text.size() <= end) return text;
  while ((static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

}  // namespace braid
