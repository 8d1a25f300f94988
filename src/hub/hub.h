#pragma once

#include <functional>
#include <string>

#include "base/files.h"

namespace braid::hub {

// Which of a model's files are wanted.
struct Files {
  static const Files without_weights;  // config, generation config, tokenizer, chat template, and an adapter's config
  static const Files all;              // and the safetensors

  bool has_weights = false;
  // Called before any weights are downloaded. It throws to reject a model that could not be used.
  const std::function<void()>* check_config = nullptr;

  bool operator==(const Files& other) const { return has_weights == other.has_weights; }
};

inline constexpr Files Files::without_weights{};
inline constexpr Files Files::all{.has_weights = true};

// Returns the folder that holds a model or adapter: `name` itself if it is a folder, or else its snapshot in the
// Hugging Face cache, after downloading what is missing there. An empty `revision` means main.
Path model_folder(const std::string& name, const std::string& revision, Files files);

}  // namespace braid::hub
