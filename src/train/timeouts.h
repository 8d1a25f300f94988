#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace braid::train {

// Decides how long a step or a save may take before it counts as hung. A timeout of 0 seconds means none.
class Timeouts {
 public:
  // `asked_seconds` is the step_timeout option. `checkpoint_bytes` is over all ranks.
  Timeouts(std::optional<double> asked_seconds, double estimated_step_seconds, int64_t checkpoint_bytes)
      : asked_seconds_(asked_seconds),
        estimated_step_seconds_(estimated_step_seconds),
        checkpoint_bytes_(checkpoint_bytes) {}

  bool has_timed_a_step() const { return longest_step_seconds_ > 0; }
  void add_step_time(double seconds) { longest_step_seconds_ = std::max(longest_step_seconds_, seconds); }

  // A reward that hangs must hit its own timeout first, since that names the row and saves a checkpoint.
  double for_step(double reward_timeout) const { return step_seconds() == 0 ? 0 : step_seconds() + reward_timeout; }
  double for_save() const { return step_seconds() == 0 ? 0 : std::max(step_seconds(), default_seconds()); }

 private:
  double step_seconds() const { return asked_seconds_.value_or(default_seconds()); }

  // A false timeout costs a restart, so this is far longer than any healthy step or save.
  double default_seconds() const {
    constexpr double kMinSeconds = 600;
    constexpr double kSlowdown = 20;
    constexpr double kSlowestDisk = 50e6;
    // Until a step has been timed there is only the plan's estimate, which gets more slack.
    const double step = has_timed_a_step() ? longest_step_seconds_ : 5 * estimated_step_seconds_;
    return kMinSeconds + kSlowdown * step + static_cast<double>(checkpoint_bytes_) / kSlowestDisk;
  }

  std::optional<double> asked_seconds_;
  double estimated_step_seconds_;
  int64_t checkpoint_bytes_;
  double longest_step_seconds_ = 0;
};

}  // namespace braid::train
