#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/json_fwd.h"

namespace braid {

constexpr int kMaxJsonDepth = 128;

// Throws an InputError that starts with `origin` for bad syntax, or for nesting deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view origin);

// Reads a file that must hold one JSON object.
Json read_json_object(const Path& path);
// The same for a file that may have Python's bare Infinity, which becomes what transformers 5 writes for it.
Json read_python_json_object(const Path& path);

// Reads a JSON file that may be missing or truncated. Returns null if it is missing, and a discarded value if it does
// not parse.
Json try_read_json(const Path& file);

void write_json(const Path& path, const Json& value);

// Returns the member, or nullptr if it is missing or null: Hugging Face's files treat the two alike.
const Json* find_member(const Json& object, std::string_view key);

// to_line writes JSON on one line, and excerpt truncates that for a message. Invalid UTF-8 becomes U+FFFD.
std::string to_line(const Json& value);
std::string excerpt(const Json& value);
// Writes JSON on one line with a space after each comma and colon, as Python does, and so as most models do.
std::string to_spaced_line(const Json& value);

}  // namespace braid
