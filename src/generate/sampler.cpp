#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"

namespace braid {

int32_t sample(std::span<const float> logits, double temperature, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw RunError("the model's logits are not finite; are its weights damaged?");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());
  std::vector<double> totals(logits.size());
  double total = 0;
  for (size_t id = 0; id < logits.size(); ++id) totals[id] = total += std::exp((logits[id] - *likeliest) / temperature);
  return static_cast<int32_t>(std::upper_bound(totals.begin(), totals.end() - 1, uniform * total) - totals.begin());
}

}  // namespace braid
