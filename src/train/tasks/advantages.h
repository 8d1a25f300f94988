#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace braid::train {

// Of the values that are there. With too few, either is NaN.
struct Spread {
  double mean;
  double deviation;  // the sample's
};

// Equal values have exactly their value as the mean, and no deviation.
Spread spread_of(std::span<const std::optional<double>> values);

// Of groups of `group_size` rewards, as TRL has them. `scale` is scale_rewards. A missing reward's is 0.
std::vector<double> advantages_of(std::span<const std::optional<double>> rewards, size_t group_size,
                                  std::string_view scale);

}  // namespace braid::train
