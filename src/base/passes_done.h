#pragma once

#include <atomic>
#include <cstdint>

namespace braid {

// How many programs the executor has run to their end in this process. A phase of unknown length is alive while it
// grows.
inline std::atomic<int64_t> passes_done = 0;

}  // namespace braid
