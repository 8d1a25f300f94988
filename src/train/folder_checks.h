#pragma once

#include "train/job.h"

// Checks of the files in output_dir, which a command makes before it changes any of them.
namespace braid::train {

// Throws if the run would overwrite one of its own inputs, or a file that Braid did not write.
void check_nothing_is_in_the_way(const PreparedJob& prepared);

// The same check, for a command that only writes a model.
void check_nothing_is_in_the_way(const model::ModelSource& source, const Path& folder);

// Throws if `input` is one of the `replaced` paths or is inside one. Symlinks are followed.
void refuse_to_replace(const Path& input, std::span<const Path> replaced);

// Describes what is missing or corrupt in the folder's model or adapter. Returns nullopt if it is intact.
std::optional<std::string> damage_to_export(const Path& folder);

}  // namespace braid::train
