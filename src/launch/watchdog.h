#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "launch/rendezvous.h"

namespace braid::launch {

// Ends every rank of a job when one fails, dies or stops sending heartbeats, and reports only that root cause.
//
// Each rank has a thread that exchanges heartbeats with rank 0 on a connection separate from all collectives, so a rank
// that is merely slow never times out. The first failure that rank 0 learns of becomes the job's failure.
class Watchdog {
 public:
  Watchdog(RankEnv rank_env, std::vector<Socket> links, std::chrono::seconds timeout);

  // Reports the error and ends the process. It does not unwind the stack, because streams may be blocked on peers.
  [[noreturn]] void fail(const std::exception& error);

  // A barrier: returns once every rank has called it. No rank may close its connections before then.
  void finish();

 private:
  struct Peer {
    int rank;
    Socket link;
    std::string stage = "starting";
    int64_t missed_heartbeats = 0;
    bool finished = false;
  };

  void watch(const std::stop_token& stop);
  void receive_messages(Peer& peer);
  void send_heartbeats();
  [[noreturn]] void abort_job(const Json& failure);

  RankEnv rank_env_;
  std::chrono::seconds timeout_;
  std::vector<Peer> peers_;
  std::atomic<bool> finishing_ = false;
  std::mutex abort_mutex_;
  std::jthread thread_;
};

// While this object lives, the Watchdog runs `callback` before it ends the process. The callback may run on any thread.
class FailureCallback {
 public:
  explicit FailureCallback(std::function<void()> callback);
  FailureCallback(const FailureCallback&) = delete;
  ~FailureCallback();
};

}  // namespace braid::launch
