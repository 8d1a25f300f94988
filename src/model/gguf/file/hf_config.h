#pragma once

#include "model/gguf/file/header.h"

namespace braid::gguf {

// Returns the config.json of the model that llama.cpp would run from this file. An architecture that Braid lacks, or a
// key that is missing or malformed, is an InputError that names it.
Json hf_config(const File& file, const Header& header);

bool reads_architecture(const std::string& name);

}  // namespace braid::gguf
