#pragma once

#include <optional>

#include "base/files.h"

namespace braid {

// Where Braid keeps what it can make again: $BRAID_HOME, or braid in the user's cache.
Path braid_home();

// The folder there for tokenized data. Nothing, with a warning, if files there cannot be written and locked.
std::optional<Path> token_folder();

// A file with no name in that folder, or else in memory.
File scratch_file();

// Appends to a file of the token folder. If its disk is full, this warns, and the open file becomes a nameless one in
// memory with the same contents.
void append_to_scratch(File& file, std::string_view bytes);

}  // namespace braid
