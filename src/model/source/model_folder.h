#pragma once

#include <optional>

#include "base/files.h"

// What a folder that `--model` names turns out to hold.
namespace braid::model {

// Whether it holds a PEFT adapter. One that Braid cannot read, or that lies beside a full model, is an InputError.
bool holds_adapter(const Path& folder);

// An InputError that says how to go on, if the folder is that of a run which has not written its model.
void refuse_unfinished_run(const Path& folder);

// The number of rows of the embedding that the adapter carries, which may have been resized for new tokens.
std::optional<int64_t> vocabulary_of_adapter(const Path& folder);

}  // namespace braid::model
