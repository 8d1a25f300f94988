#pragma once

#include <atomic>
#include <chrono>

namespace braid::launch {

// Distinguishes a second stop request from the first one delivered twice, as when `timeout` signals its child and then
// the whole process group. Safe to use in a signal handler.
class RepeatedSignal {
 public:
  bool is_second_request() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    int64_t first = 0;
    const bool is_first_signal = first_milliseconds_.compare_exchange_strong(first, now);
    return !is_first_signal && now - first > kSameRequestMilliseconds;
  }

 private:
  static constexpr int64_t kSameRequestMilliseconds = 500;
  std::atomic<int64_t> first_milliseconds_ = 0;
};

}  // namespace braid::launch
