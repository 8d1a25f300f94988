#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace braid::hub {

// Shows the progress of one file's download: a bar on a terminal, and otherwise a periodic log line.
class Progress {
 public:
  Progress(std::string file, int64_t size, int64_t resumed_at);
  Progress(const Progress&) = delete;
  ~Progress();

  void show(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string file_;
  int64_t size_;
  int64_t resumed_at_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace braid::hub
