#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "inference/generate/scheduler.h"

namespace braid::inference {

// The counters, gauges and histograms that /metrics shows. Safe to share between threads.
class Metrics {
 public:
  void count_response(int status);
  void count_first_token(double waited_seconds, int64_t prompt_tokens, int64_t cached_tokens);
  void count_next_token(double waited_seconds);
  void set_load(const SchedulerStats& load);

  // Returns all metrics in Prometheus' text format.
  std::string text() const;

 private:
  static constexpr std::array kBucketBounds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0};

  struct Histogram {
    std::array<int64_t, kBucketBounds.size()> at_most{};
    int64_t count = 0;
    double sum = 0;

    void add(double seconds);
    std::string text(std::string_view name, std::string_view help) const;
  };

  mutable std::mutex mutex_;
  std::map<int, int64_t> responses_;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  Histogram first_tokens_;
  Histogram next_tokens_;
  SchedulerStats load_;
};

}  // namespace braid::inference
