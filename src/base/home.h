#pragma once

#include <optional>

#include "base/files.h"

namespace braid {

// Returns the folder for data that Braid can regenerate: $BRAID_HOME, or `braid` in the user's cache folder.
Path braid_home();

// Returns the cache folder for tokenized data. Warns and returns nothing if files there cannot be written and locked.
std::optional<Path> token_folder();

// Creates an anonymous file in the token folder, or in memory if there is no such folder.
File scratch_file();

// Appends to a file in the token folder. If the disk is full, this warns and replaces the open file with an anonymous
// in-memory copy.
void append_to_scratch(File& file, std::string_view bytes);

}  // namespace braid
