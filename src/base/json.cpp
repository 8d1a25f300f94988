#include "base/json.h"

#include "base/error.h"

namespace braid {
namespace {

// The library's message without its "[json.exception.parse_error.101] " tag.
std::string_view cause(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 240);
}

// Before the parser runs: it recurses once a level as it copies, and searches an object's keys for each new one.
void check_size(std::string_view text, std::string_view origin, size_t most_members) {
  std::vector<size_t> members;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      members.push_back(0);
      if (members.size() > kMaxJsonDepth)
        throw InputError("{}: nested more than {} levels deep", origin, kMaxJsonDepth);
    } else if (!members.empty() && (c == ']' || c == '}')) {
      members.pop_back();
    } else if (!members.empty() && c == ':' && ++members.back() > most_members) {
      throw InputError("{}: an object has more than {} keys", origin, most_members);
    }
  }
}

Json parse_within(size_t most_members, std::string_view text, std::string_view origin) {
  check_size(text, origin, most_members);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw InputError("{}: not valid JSON: {}", origin, cause(error));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  constexpr size_t kMostMembers = 4096;
  return parse_within(kMostMembers, text, origin);
}

Json read_json_object(const Path& path) {
  // A model's index has a key for each tensor.
  Json value = parse_within(SIZE_MAX, read_file(path), path.native());
  if (!value.is_object()) throw InputError("{}: expected a JSON object, found {}", path, excerpt(value));
  return value;
}

Json json_if_whole(const Path& file) {
  return std::filesystem::is_regular_file(file) ? Json::parse(read_file(file), nullptr, false) : Json();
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
