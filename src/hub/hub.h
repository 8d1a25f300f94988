#pragma once

#include <string>

#include "core/files.h"

namespace braid::hub {

enum class Files {
  without_weights,  // config, generation config, tokenizer, chat template, and an adapter's config
  all,              // and the safetensors
};

// The folder that holds a model or adapter: `name` itself if it is a folder, else its snapshot in the Hugging Face
// cache, after downloading what is missing there. An empty `revision` means main.
Path model_folder(const std::string& name, const std::string& revision, Files files);

}  // namespace braid::hub
