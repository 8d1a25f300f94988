#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace braid::ops {

// An ordered queue of work that runs beside the caller, on one thread.
class Lane {
 public:
  // Passed once the task that it came from has ended, and has let go of all that it held. A default one always is.
  struct Fence {
    Lane* lane = nullptr;
    int64_t tasks = 0;

    // Throws what the task threw, or any before it: after a failure, the lane runs nothing more.
    void wait() const;
  };

  Lane();
  ~Lane();

  Fence push(std::function<void()> task);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  int64_t pushed_ = 0;
  int64_t ended_ = 0;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace braid::ops
