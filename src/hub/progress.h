#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace braid::hub {

// One file's download: a bar on a terminal, and elsewhere a line now and then.
class Progress {
 public:
  Progress(std::string file, int64_t size, int64_t already);
  Progress(const Progress&) = delete;
  ~Progress();

  void show(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string file_;
  int64_t size_;
  int64_t already_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace braid::hub
