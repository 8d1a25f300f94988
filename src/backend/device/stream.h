#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include <c10/core/Stream.h>

#include "backend/device/event.h"

namespace braid::ops {

// An ordered queue of work that runs beside the caller: a thread, and on an accelerator a stream. A task starts after
// all that the caller computed before pushing it.
class Stream {
  // Fences share it, since another lane may be waiting on one when this ends.
  struct Progress {
    std::mutex mutex;
    std::condition_variable changed;
    int64_t ended = 0;
    std::exception_ptr failure;
  };

 public:
  // Passed once the task that it came from has ended, and has let go of all that it held. A default one always is.
  struct Fence {
    std::shared_ptr<Progress> stream;
    int64_t tasks = 0;
    std::shared_ptr<Event> on_device;

    // Throws what the task threw, or any before it: after a failure, the lane runs nothing more. On an accelerator, it
    // is this thread's stream that waits for the task's kernels.
    void wait() const;
    // Throws as that does.
    bool is_passed() const;
  };

  // Tasks that only queue kernels need no thread. Without one, every rank launches them in its program's order, which
  // NCCL needs of communicators that share a GPU.
  explicit Stream(c10::Device device = c10::kCPU, bool only_queues = false);
  ~Stream();

  Fence push(std::function<void()> task);

 private:
  void work();

  c10::Device device_;
  std::optional<c10::Stream> stream_;
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::deque<std::function<void()>> queue_;
  int64_t pushed_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace braid::ops
