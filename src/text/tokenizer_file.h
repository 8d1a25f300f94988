#pragma once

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

}  // namespace braid::text
