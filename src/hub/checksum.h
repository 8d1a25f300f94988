#pragma once

#include <string_view>

#include "base/files.h"

namespace braid::hub {

// Whether an etag is a checksum. The hub's always is: the SHA-256 of a large file, or the git blob id of a small one. A
// mirror's may not be.
bool is_checksum(std::string_view etag);

// Whether the file's contents have this checksum.
bool has_checksum(const Path& file, std::string_view etag);

}  // namespace braid::hub
