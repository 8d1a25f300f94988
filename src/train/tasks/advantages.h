#pragma once

#include <optional>
#include <span>
#include <vector>

namespace braid::train {

// Statistics of the values that are present. The mean is NaN with no values, and the deviation with fewer than two.
struct MeanStd {
  double mean;
  double deviation;  // sample standard deviation
};

// If all values are equal, the mean is exactly that value and the deviation is exactly 0.
MeanStd mean_std(std::span<const std::optional<double>> values);

// Which standard deviation of the rewards divides the advantages.
enum class RewardScale { group, batch, none };

// Computes GRPO advantages as TRL does, for consecutive groups of `group_size` rewards. A missing reward gets an
// advantage of 0.
std::vector<double> advantages_of(std::span<const std::optional<double>> rewards, size_t group_size, RewardScale scale);

}  // namespace braid::train
