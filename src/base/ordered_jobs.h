#pragma once

#include <deque>
#include <functional>
#include <future>

namespace braid {

// The CPUs that this process was started with, which ranks go on to divide among them.
int starting_cpus();
void run_thread_on_starting_cpus();

// Runs jobs side by side on those CPUs, and hands their results over in the order of the jobs. So neither the outcome
// nor the first error depends on how many there are.
template <typename Result>
class OrderedJobs {
 public:
  // A job's weight stands for its memory, and is 1 for a usual one. A heavy one runs with fewer beside it.
  explicit OrderedJobs(std::function<void(Result)> take) : take_(std::move(take)) {}

  void add(std::function<Result()> job, size_t weight) {
    while (!running_.empty() && weight_ + weight > most_weight_) take_oldest();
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
  // More than the CPUs, or those that finish early would wait for the oldest.
  size_t most_weight_ = size_t{2} * starting_cpus();
};

}  // namespace braid
