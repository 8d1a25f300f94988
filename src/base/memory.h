#pragma once

#include <cstdint>

#include "base/files.h"

// The host's memory, as the system sees it.
namespace braid {

// This process's.
int64_t resident_bytes();
int64_t peak_resident_bytes();

// Gives back what malloc keeps of freed blocks.
void trim_heap();

// The machine's RAM, or the least limit of the control groups that this process is in, if that is lower. `root` has
// proc and sys.
int64_t usable_memory_bytes(const Path& root = "/");

}  // namespace braid
