#pragma once

#include <string_view>

#include "base/files.h"

namespace braid::hub {

// The hub's etag is a checksum: the SHA-256 of a large file, and the git blob id of a small one. A mirror's need not
// be.
bool is_checksum(std::string_view etag);

// Whether the file's contents have this checksum.
bool has_checksum(const Path& file, std::string_view etag);

}  // namespace braid::hub
