#pragma once

#include <deque>
#include <functional>
#include <future>

namespace braid {

// The starting CPUs are the process's CPU affinity at startup, before the ranks divide it among themselves.
int starting_cpus();
void run_thread_on_starting_cpus();

// Runs jobs in parallel on the starting CPUs, and delivers their results in submission order. So neither the output nor
// the first error depends on the number of CPUs.
template <typename Result>
class OrderedJobs {
 public:
  // `take` receives each result. A job's weight stands for its memory use, and is 1 for a typical job. Fewer jobs run
  // alongside a heavy one.
  explicit OrderedJobs(std::function<void(Result)> take) : take_(std::move(take)) {}

  void add(std::function<Result()> job, size_t weight) {
    while (!running_.empty() && weight_ + weight > max_weight_) take_oldest();
    weight_ += weight;
    running_.emplace_back(std::async(std::launch::async,
                                     [job = std::move(job)] {
                                       run_thread_on_starting_cpus();
                                       return job();
                                     }),
                          weight);
  }

  void finish() {
    while (!running_.empty()) take_oldest();
  }

 private:
  void take_oldest() {
    auto [result, weight] = std::move(running_.front());
    running_.pop_front();
    weight_ -= weight;
    take_(result.get());
  }

  std::function<void(Result)> take_;
  std::deque<std::pair<std::future<Result>, size_t>> running_;
  size_t weight_ = 0;
  // The limit exceeds the CPU count, or CPUs whose jobs finish early would idle until the oldest job ends.
  size_t max_weight_ = size_t{2} * starting_cpus();
};

}  // namespace braid
