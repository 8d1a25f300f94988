#pragma once

#include <atomic>
#include <cstdint>

namespace braid {

// The number of programs that the executor has completed in this process. During a phase of unknown length, the hang
// watchdog takes its growth as progress.
inline std::atomic<int64_t> passes_done = 0;

}  // namespace braid
