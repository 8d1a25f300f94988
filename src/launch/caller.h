#pragma once

#include "base/json_fwd.h"

// What a command does for the Python API that has started it. See python/braid/_process.py.
namespace braid::launch {

// If BRAID_CALLER is set, it is the pid of this process's parent. Once that ends, this process gets SIGTERM, and
// removes BRAID_CALLER_FILES, the temporary folder braid-* that holds a copy of the caller's rows.
void stop_with_caller();

// If BRAID_RECORDS is set, logs `record` as a line of JSON after the ASCII record separator, and returns true.
bool tell_caller(const Json& record);

}  // namespace braid::launch
