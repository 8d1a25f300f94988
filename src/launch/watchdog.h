#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "launch/rendezvous.h"

namespace braid::launch {

// Ends every rank of a job when one fails, dies or falls silent, and shows that one cause.
//
// Each rank has a thread that exchanges heartbeats with rank 0, on a connection apart from all collectives. So a rank
// that is only slow may take as long as it needs. The first failure that rank 0 hears of is the job's.
class Watchdog {
 public:
  Watchdog(RankEnv rank_env, std::vector<Socket> links, std::chrono::seconds timeout);

  // Ends the process. It does not unwind, because lanes may be waiting for peers.
  [[noreturn]] void fail(const std::exception& error);

  // Returns when every rank has called it. None may close its connections before that.
  void finish();

 private:
  struct Peer {
    int rank;
    Socket link;
    std::string stage = "starting";
    int64_t silent_beats = 0;
    bool finished = false;
  };

  void watch(const std::stop_token& stop);
  void hear(Peer& peer);
  void beat();
  [[noreturn]] void conclude(const Json& failure);

  RankEnv rank_env_;
  std::chrono::seconds timeout_;
  std::vector<Peer> peers_;
  std::atomic<bool> finishing_ = false;
  std::mutex concluding_;
  std::jthread thread_;
};

// While this lives, the Watchdog calls `speak` before it ends the process, on a thread of its choice.
class LastWords {
 public:
  explicit LastWords(std::function<void()> speak);
  LastWords(const LastWords&) = delete;
  ~LastWords();
};

}  // namespace braid::launch
