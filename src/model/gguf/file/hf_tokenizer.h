#pragma once

#include "model/specs/config_reader.h"

namespace braid::gguf {

// Returns the tokenizer.json that gives the ids that llama.cpp gives. `keys` reads a file's metadata.
nlohmann::json hf_tokenizer(model::ConfigReader& keys);

// Returns the id that tokenizer.ggml.NAME_token_id has, if the file has that key.
std::optional<int64_t> special_token_id(model::ConfigReader& keys, std::string_view name);

}  // namespace braid::gguf
