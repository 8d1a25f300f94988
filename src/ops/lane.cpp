#include "ops/lane.h"

#include <ATen/Parallel.h>
#include <omp.h>

namespace braid::ops {

void Lane::Fence::wait() const {
  if (lane == nullptr) return;
  std::unique_lock lock(lane->mutex_);
  lane->changed_.wait(lock, [&] { return lane->ended_ >= tasks || lane->failure_; });
  if (lane->failure_) std::rethrow_exception(lane->failure_);
}

Lane::Lane() : thread_(&Lane::work, this) {}

Lane::~Lane() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Lane::Fence Lane::push(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(task));
  changed_.notify_all();
  return {this, ++pushed_};
}

void Lane::work() {
  // The cores belong to the caller's OpenMP team. Left alone, ATen would give this thread a second one.
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);

  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::exception_ptr thrown;
    try {
      std::exchange(task, nullptr)();
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    failure_ = thrown;
    ++ended_;
    changed_.notify_all();
  }
}

}  // namespace braid::ops
