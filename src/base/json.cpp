#include "base/json.h"

#include "base/error.h"

namespace braid {
namespace {

// The library's message without its "[json.exception.parse_error.101] " tag.
std::string_view cause(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 240);
}

// Bounds depth and key count before parsing. The library recurses once per level when it copies a value, and searches
// an object's keys linearly for each new key.
void check_size(std::string_view text, std::string_view origin, size_t max_keys) {
  std::vector<size_t> key_counts;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      key_counts.push_back(0);
      if (key_counts.size() > kMaxJsonDepth)
        throw InputError("{}: nested more than {} levels deep", origin, kMaxJsonDepth);
    } else if (!key_counts.empty() && (c == ']' || c == '}')) {
      key_counts.pop_back();
    } else if (!key_counts.empty() && c == ':') {
      ++key_counts.back();
      if (key_counts.back() > max_keys) throw InputError("{}: an object has more than {} keys", origin, max_keys);
    }
  }
}

Json parse_with_key_limit(size_t max_keys, std::string_view text, std::string_view origin) {
  check_size(text, origin, max_keys);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw InputError("{}: not valid JSON: {}", origin, cause(error));
  }
}

// The key count is not limited, since a model's safetensors index has a key for each tensor.
Json parse_object(std::string_view text, const Path& path) {
  Json value = parse_with_key_limit(SIZE_MAX, text, path.native());
  if (!value.is_object()) throw InputError("{}: expected a JSON object, found {}", path, excerpt(value));
  return value;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  constexpr size_t kMaxKeys = 4096;
  return parse_with_key_limit(kMaxKeys, text, origin);
}

Json read_json_object(const Path& path) {
  return parse_object(read_file(path), path);
}

Json read_python_json_object(const Path& path) {
  constexpr std::string_view kInfinity = "Infinity";
  constexpr std::string_view kAsObject = R"({"__float__": "Infinity"})";
  std::string text = read_file(path);
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text.compare(i, kInfinity.size(), kInfinity) == 0) {
      text.replace(i, kInfinity.size(), kAsObject);
    }
  }
  return parse_object(text, path);
}

Json try_read_json(const Path& file) {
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

std::string to_spaced_line(const Json& value) {
  if (!value.is_structured()) return to_line(value);
  std::string items;
  for (const auto& [key, item] : value.items())
    items += (items.empty() ? "" : ", ") + (value.is_object() ? to_line(key) + ": " : "") + to_spaced_line(item);
  return value.is_object() ? '{' + items + '}' : '[' + items + ']';
}

std::string excerpt(const Json& value) {
  std::string text = to_line(value);
  size_t end = 120;
  if (text.size() <= end) return text;
  while ((static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

}  // namespace braid
