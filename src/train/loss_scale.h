#pragma once

#include <algorithm>
#include <cstdint>

namespace braid::train {

// What fp16's gradients are multiplied by, so that small ones do not vanish: as much as does not overflow.
struct LossScale {
  static constexpr int64_t kStepsBeforeDoubling = 1000;

  double value = 0x1p16;
  int64_t steps_without_overflow = 0;

  // False if it is as low as it goes, so that the scale was not the cause.
  bool lower_after_overflow() {
    if (value <= 1) return false;
    *this = {value / 2};
    return true;
  }

  void count_good_step() {
    if (++steps_without_overflow == kStepsBeforeDoubling) *this = {std::min(2 * value, 0x1p24)};
  }
};

}  // namespace braid::train
