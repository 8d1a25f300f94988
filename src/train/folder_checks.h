#pragma once

#include "train/job.h"

// What a command checks of the files in output_dir before it changes any.
namespace braid::train {

// Refuses a folder where the run would replace a file that it reads, or one that Braid did not write.
void check_nothing_is_in_the_way(const PreparedJob& prepared);

// The same for a command that only writes a model.
void check_nothing_is_in_the_way(const model::ModelSource& source, const Path& folder);

// Refuses an `input` that is one of these paths or lies in one, by way of links or not.
void refuse_to_replace(const Path& input, std::span<const Path> replaced);

// Why the model or adapter in the folder is not whole. Nothing if it is.
std::optional<std::string> damage_to_export(const Path& folder);

}  // namespace braid::train
