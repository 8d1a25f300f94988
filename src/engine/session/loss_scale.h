#pragma once

#include <algorithm>
#include <cstdint>

namespace braid::engine {

// Dynamic loss scaling for fp16 mixed precision: the largest scale that does not overflow, so that small gradients do
// not underflow.
struct LossScale {
  static constexpr int64_t kStepsBeforeDoubling = 1000;

  double value = 0x1p16;
  int64_t steps_without_overflow = 0;

  void lower_after_overflow() {
    value = std::max(value / 2, 1.0);
    steps_without_overflow = 0;
  }

  void count_good_step() {
    ++steps_without_overflow;
    if (steps_without_overflow != kStepsBeforeDoubling) return;
    value = std::min(2 * value, 0x1p24);
    steps_without_overflow = 0;
  }
};

}  // namespace braid::engine
