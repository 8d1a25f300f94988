#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/json_fwd.h"

namespace braid {

constexpr int kMaxJsonDepth = 128;

// Bad syntax, or nesting past kMaxJsonDepth, is an InputError that starts with `origin`.
Json parse_json(std::string_view text, std::string_view origin);

// A file that must hold one JSON object.
Json read_json_object(const Path& path);

// Null if there is no such file, and discarded if it is not JSON.
Json json_if_whole(const Path& file);

void write_json(const Path& path, const Json& value);

// The member, or nullptr where it is missing or null: Hugging Face's files use the two alike.
const Json* find_member(const Json& object, std::string_view key);

// One line of JSON, and the same cut short for a message. Bytes that are not UTF-8 become U+FFFD.
std::string to_line(const Json& value);
std::string excerpt(const Json& value);

}  // namespace braid
