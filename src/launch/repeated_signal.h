#pragma once

#include <atomic>
#include <chrono>

namespace braid::launch {

// Tells a second request to stop from the first one arriving twice: `timeout` signals its child and then its whole
// group. Safe in a signal handler.
class RepeatedSignal {
 public:
  bool is_second_request() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    int64_t first = 0;
    return !first_milliseconds_.compare_exchange_strong(first, now) && now - first > kSameRequestMilliseconds;
  }

 private:
  static constexpr int64_t kSameRequestMilliseconds = 500;
  std::atomic<int64_t> first_milliseconds_ = 0;
};

}  // namespace braid::launch
