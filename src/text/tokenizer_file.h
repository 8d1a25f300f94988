#pragma once

#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "base/files.h"

namespace braid::text {

// A file as it stands. It is the plain kind of JSON, which is fast for a large vocabulary.
nlohmann::json parse_tokenizer_json(const Path& path);

// The folder's tokenizer.json, with the changes that transformers' AutoTokenizer makes on loading it: the tokens that
// only the files beside it declare, and the pipeline of LlamaTokenizer. `model_type` is config.json's.
nlohmann::json tokenizer_json_of(const Path& folder, std::string_view model_type);

}  // namespace braid::text
