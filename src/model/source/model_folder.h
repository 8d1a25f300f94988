#pragma once

#include <optional>

#include "base/files.h"

// Inspects the folder that `--model` names.
namespace braid::model {

// Whether the path is named as a GGUF file is, or starts as one does. Ollama's files have no extension.
bool is_gguf_file(const Path& path);

// Whether the folder holds a PEFT adapter. An adapter that Braid cannot read, or one beside a full model, is an
// InputError.
bool holds_adapter(const Path& folder);

// Throws an InputError that says how to continue, if the folder belongs to a run that has not written its model,
// or has only a GGUF file.
void refuse_folder_without_model(const Path& folder);

// The number of rows of the embedding that the adapter carries, which may have been resized for new tokens.
std::optional<int64_t> vocabulary_of_adapter(const Path& folder);

}  // namespace braid::model
