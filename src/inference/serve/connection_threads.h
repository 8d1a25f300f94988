#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include <httplib.h>

namespace braid::inference {

// Gives each connection a thread at once, up to a limit. In a burst, the library's own pool counts a thread as idle
// until it wakes, and so leaves new connections waiting behind requests that take minutes.
class ConnectionThreads : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(size_t max_threads) : max_threads_(max_threads) {}

  bool enqueue(std::function<void()> connection) override;
  // Returns once every connection has ended.
  void shutdown() override;

 private:
  using Threads = std::list<std::jthread>;

  void work(Threads::iterator self);

  size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable thread_ended_;
  std::deque<std::function<void()>> waiting_;
  Threads working_;
  Threads ended_;  // still to be joined
};

}  // namespace braid::inference
