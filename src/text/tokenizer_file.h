#pragma once

#include <map>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "base/files.h"

namespace braid::text {

// Parses a file without any changes. It returns unordered JSON, which is fast for a large vocabulary.
nlohmann::json parse_tokenizer_json(const Path& path);

// Returns the folder's tokenizer.json with the changes that transformers' AutoTokenizer makes on loading: it adds the
// tokens that only the other tokenizer files declare, and applies LlamaTokenizer's pipeline where that class is used.
// `model_type` comes from config.json.
nlohmann::json tokenizer_json_of(const Path& folder, std::string_view model_type);

// Appends special tokens with these ids to the `added_tokens` of a tokenizer.json.
void add_special_tokens(nlohmann::json& tokenizer, const std::map<std::string, int32_t>& tokens);

}  // namespace braid::text
