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

// An ordered queue of tasks that runs concurrently with the caller: a worker thread, plus a device stream on an
// accelerator. A task starts after all the work that the caller issued before pushing it.
class Stream {
  // Shared with the fences, since another stream may still be waiting on one when this stream is destroyed.
  struct Progress {
    std::mutex mutex;
    std::condition_variable changed;
    int64_t ended = 0;
    std::exception_ptr failure;
  };

 public:
  // A fence is passed once its task has finished and released all that it captured. A default one is always passed.
  struct Fence {
    std::shared_ptr<Progress> stream;
    int64_t tasks = 0;
    std::shared_ptr<Event> on_device;

    // Waits for the task. Rethrows the exception of this task or an earlier one: after a failure, the stream runs
    // nothing more. On an accelerator, this thread's current stream waits for the task's kernels.
    void wait() const;
    // Rethrows a failure, as wait() does.
    bool is_passed() const;
  };

  // With `enqueues_only`, tasks only enqueue kernels, and run on the caller's thread. Every rank then launches them in
  // program order, which NCCL requires of communicators that share a GPU.
  explicit Stream(c10::Device device = c10::kCPU, bool enqueues_only = false);
  ~Stream();

  Fence push(std::function<void()> task);

 private:
  void worker_loop();

  c10::Device device_;
  std::optional<c10::Stream> stream_;
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::deque<std::function<void()>> queue_;
  int64_t pushed_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace braid::ops
