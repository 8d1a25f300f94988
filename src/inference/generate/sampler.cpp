#include "inference/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "backend/kernels/cpu/softmax.h"

namespace braid::inference {
namespace {

// NOLINTBEGIN(modernize-loop-convert): omp simd takes no iterators.
bool all_finite(std::span<const float> logits) {
  float nan_unless_finite = 0;
#pragma omp simd reduction(+ : nan_unless_finite)
  for (size_t id = 0; id < logits.size(); ++id) nan_unless_finite += logits[id] * 0;
  return nan_unless_finite == 0;
}

float max_of(std::span<const float> logits) {
  float highest = logits[0];
#pragma omp simd reduction(max : highest)
  for (size_t id = 0; id < logits.size(); ++id) highest = logits[id] > highest ? logits[id] : highest;
  return highest;
}

double sum_of(std::span<const float> weights) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (size_t id = 0; id < weights.size(); ++id) total += weights[id];
  return total;
}
// NOLINTEND(modernize-loop-convert)

std::vector<float> log_softmax(std::span<const float> logits) {
  const float highest = max_of(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto log_total = static_cast<float>(std::log(total));
  std::vector<float> log_probs(logits.size());
  std::ranges::transform(logits, log_probs.begin(), [&](float logit) { return logit - highest - log_total; });
  return log_probs;
}

std::vector<ScoredToken> top_tokens(std::span<const float> log_probs, int64_t count) {
  std::vector<ScoredToken> all(log_probs.size());
  for (size_t id = 0; id < all.size(); ++id) all[id] = {static_cast<int32_t>(id), log_probs[id]};
  std::vector<ScoredToken> likeliest(std::min<size_t>(count, all.size()));
  const auto rank = [](const ScoredToken& token) { return std::pair(-token.log_prob, token.id); };
  std::ranges::partial_sort_copy(all, likeliest, {}, rank, rank);
  return likeliest;
}

void penalise(std::span<float> logits, const Sampling& sampling, History history) {
  for (const auto& [id, bias] : sampling.logit_bias) logits[id] += bias;
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    for (const int32_t id : std::set(history.tokens.begin(), history.tokens.end()))
      logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return;
  std::map<int32_t, int> counts;
  for (const int32_t id : history.tokens.subspan(history.prompt_size)) ++counts[id];
  for (const auto& [id, count] : counts)
    logits[id] -= static_cast<float>(sampling.presence_penalty + sampling.frequency_penalty * count);
}

// Returns the smallest weight that top-k, top-p and min-p all keep. Weights are unnormalised probabilities, of which
// the largest is 1.
double min_kept_weight(std::span<const float> weights, const Sampling& sampling) {
  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(weights);
  if (!has_top_k && sampling.top_p >= 1) return sampling.min_p;
  std::vector<double> kept(has_top_k ? sampling.top_k : 0);
  std::ranges::partial_sort_copy(weights, kept, std::greater());
  const double top_k_threshold = has_top_k ? kept.back() : 0;
  double total = 0;
  for (const double weight : weights) total += weight >= top_k_threshold ? weight : 0;

  // Weights below this sum to less than top_p leaves out, so they need no sorting.
  const double negligible = (1 - sampling.top_p) * total / static_cast<double>(weights.size());
  kept.clear();
  std::ranges::copy_if(weights, std::back_inserter(kept),
                       [&](double weight) { return weight >= std::max(top_k_threshold, std::min(negligible, 1.0)); });
  std::ranges::sort(kept, std::greater());
  double sum = 0;
  const auto last = std::ranges::find_if(kept, [&](double weight) {
    sum += weight;
    return sum >= sampling.top_p * total;
  });
  return std::max(sampling.min_p, last == kept.end() ? kept.back() : *last);
}

// Draws a weight by halving the range, with a new random number at each level. With one number against a cumulative
// sum, rounding would move every token's boundary, and a draw would change with the layout thousands of times as often.
const float& draw_by_bisection(std::span<const float> weights, RandomKey random) {
  for (uint64_t level = 0; weights.size() > 1; ++level) {
    const auto lower = weights.first(weights.size() / 2);
    const auto upper = weights.subspan(lower.size());
    const double below = sum_of(lower);
    weights = random.uniform(level) < below / (below + sum_of(upper)) ? lower : upper;
  }
  return weights[0];
}

ScoredToken draw_token(std::span<const float> logits, const Sampling& sampling, RandomKey random) {
  const float highest = max_of(logits);
  if (sampling.temperature == 0) return {static_cast<int32_t>(std::ranges::find(logits, highest) - logits.begin())};
  std::vector<float> weights(logits.size());
  kernels::cpu::softmax_weights(logits, highest, static_cast<float>(sampling.temperature), weights.data());
  const double min_weight = min_kept_weight(weights, sampling);
  if (min_weight > 0) std::ranges::replace_if(weights, [&](float weight) { return weight < min_weight; }, 0.F);
  const float& drawn = draw_by_bisection(weights, random);
  return {static_cast<int32_t>(&drawn - weights.data()), static_cast<float>(std::log(drawn / sum_of(weights)))};
}

}  // namespace

std::optional<SampledToken> sample(std::span<float> logits, const Sampling& sampling, History history,
                                   RandomKey random) {
  if (!all_finite(logits)) return std::nullopt;
  const std::vector<float> log_probs = sampling.top_log_probs ? log_softmax(logits) : std::vector<float>();
  penalise(logits, sampling, history);
  const auto [id, sampled_log_prob] = draw_token(logits, sampling, random);
  if (!sampling.top_log_probs) return SampledToken{{id}, sampled_log_prob};
  return SampledToken{{id, log_probs[id]}, sampled_log_prob, top_tokens(log_probs, *sampling.top_log_probs)};
}

}  // namespace braid::inference
