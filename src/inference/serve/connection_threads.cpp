#include "inference/serve/connection_threads.h"

#include <system_error>

namespace braid::inference {

bool ConnectionThreads::enqueue(std::function<void()> connection) {
  Threads joined_on_return;
  const std::scoped_lock lock(mutex_);
  joined_on_return.swap(ended_);
  if (working_.size() < max_threads_) {
    const auto thread = working_.emplace(working_.end());
    try {
      *thread = std::jthread([this, thread] { work(thread); });
    } catch (const std::system_error&) {
      // The system has no more threads, so the connection waits for one that is working.
      working_.erase(thread);
      if (working_.empty()) return false;
    }
  }
  waiting_.push_back(std::move(connection));
  return true;
}

void ConnectionThreads::shutdown() {
  Threads joined_on_return;
  std::unique_lock lock(mutex_);
  thread_ended_.wait(lock, [&] { return working_.empty(); });
  joined_on_return.swap(ended_);
}

void ConnectionThreads::work(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    const std::function<void()> connection = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    connection();
    lock.lock();
  }
  ended_.splice(ended_.end(), working_, self);
  thread_ended_.notify_one();
}

}  // namespace braid::inference
