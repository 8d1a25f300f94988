#pragma once

#include <cstdint>

#include "base/files.h"

// Host memory, as the operating system reports it.
namespace braid {

// This process's current and peak resident set size (RSS).
int64_t resident_bytes();
int64_t peak_resident_bytes();

// Returns the freed memory that malloc has cached to the operating system.
void trim_heap();

// Returns the machine's RAM, or this process's lowest cgroup limit if that is lower. `root` is the folder that contains
// proc and sys.
int64_t usable_memory_bytes(const Path& root = "/");

}  // namespace braid
