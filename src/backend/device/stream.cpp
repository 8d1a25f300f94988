#include "backend/device/stream.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>
#include <omp.h>

#include "base/error.h"

namespace braid::ops {

void Stream::Fence::wait() const {
  if (stream == nullptr) return;
  std::unique_lock lock(stream->mutex);
  stream->changed.wait(lock, [&] { return stream->ended >= tasks || stream->failure; });
  if (stream->failure) std::rethrow_exception(stream->failure);
  on_device->wait_on_device();
}

bool Stream::Fence::is_passed() const {
  if (stream == nullptr) return true;
  const std::scoped_lock lock(stream->mutex);
  if (stream->failure) std::rethrow_exception(stream->failure);
  return stream->ended >= tasks;
}

Stream::Stream(c10::Device device, bool enqueues_only) : device_(device) {
  // The stream has high priority, since other ranks may be waiting for its short kernels.
  if (at::accelerator::isAccelerator(device.type()))
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true);
  if (!enqueues_only) thread_ = std::thread(&Stream::worker_loop, this);
}

Stream::~Stream() {
  {
    const std::scoped_lock lock(progress_->mutex);
    closing_ = true;
  }
  progress_->changed.notify_all();
  if (thread_.joinable()) thread_.join();
}

Stream::Fence Stream::push(std::function<void()> task) {
  const auto done = std::make_shared<Event>();
  auto on_stream = [this, task = std::move(task), before = Event(device_), done] {
    const c10::OptionalStreamGuard guard(stream_);
    before.wait_on_device();
    task();
    *done = Event(device_);
  };
  if (!thread_.joinable()) {
    on_stream();
    return {progress_, 0, done};
  }
  const std::scoped_lock lock(progress_->mutex);
  queue_.emplace_back(std::move(on_stream));
  progress_->changed.notify_all();
  ++pushed_;
  return {progress_, pushed_, done};
}

void Stream::worker_loop() {
  // The cores belong to the caller's OpenMP team. By default, ATen would give this thread a second team.
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);

  std::unique_lock lock(progress_->mutex);
  while (!progress_->failure) {
    progress_->changed.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) {
      if (!queue_.empty())
        progress_->failure = std::make_exception_ptr(RunError("a stream ended with work still queued"));
      progress_->changed.notify_all();
      return;
    }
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
    progress_->failure = thrown;
    ++progress_->ended;
    progress_->changed.notify_all();
  }
}

}  // namespace braid::ops
