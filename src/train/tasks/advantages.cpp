#include "train/tasks/advantages.h"

#include <cmath>

namespace braid::train {

MeanStd mean_std(std::span<const std::optional<double>> values) {
  std::vector<double> present;
  for (const std::optional<double>& value : values) {
    if (value) present.push_back(*value);
  }
  if (present.empty()) return {NAN, NAN};
  const auto count = static_cast<double>(present.size());
  double offset_sum = 0;
  for (const double value : present) offset_sum += value - present[0];
  const double mean = present[0] + offset_sum / count;
  double squares = 0;
  for (const double value : present) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / (count - 1))};
}

std::vector<double> advantages_of(std::span<const std::optional<double>> rewards, size_t group_size,
                                  RewardScale scale) {
  constexpr double kStdEpsilon = 1e-4;
  const MeanStd batch = mean_std(rewards);
  std::vector<double> advantages;
  for (; !rewards.empty(); rewards = rewards.subspan(group_size)) {
    const MeanStd group = mean_std(rewards.first(group_size));
    const double deviation = scale == RewardScale::batch ? batch.deviation : group.deviation;
    const double divisor = scale == RewardScale::none ? 1 : deviation + kStdEpsilon;
    for (const std::optional<double>& reward : rewards.first(group_size))
      advantages.push_back(reward && *reward != group.mean ? (*reward - group.mean) / divisor : 0);
  }
  return advantages;
}

}  // namespace braid::train
