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

float highest_of(std::span<const float> logits) {
  float highest = logits[0];
#pragma omp simd reduction(max : highest)
  for (size_t id = 0; id < logits.size(); ++id) highest = logits[id] > highest ? logits[id] : highest;
  return highest;
}

double total_of(std::span<const float> weights) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (size_t id = 0; id < weights.size(); ++id) total += weights[id];
  return total;
}
// NOLINTEND(modernize-loop-convert)

std::vector<float> log_softmax(std::span<const float> logits) {
  const float highest = highest_of(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto log_total = static_cast<float>(std::log(total));
  std::vector<float> log_probs(logits.size());
  std::ranges::transform(logits, log_probs.begin(), [&](float logit) { return logit - highest - log_total; });
  return log_probs;
}

std::vector<ScoredToken> likeliest_of(std::span<const float> log_probs, int64_t count) {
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

// Each filter keeps the tokens from some weight up. The highest weight is 1.
double least_kept_weight(std::span<const float> weights, const Sampling& sampling) {
  const bool by_count = sampling.top_k > 0 && sampling.top_k < std::ssize(weights);
  if (!by_count && sampling.top_p >= 1) return sampling.min_p;
  std::vector<double> kept(by_count ? sampling.top_k : 0);
  std::ranges::partial_sort_copy(weights, kept, std::greater());
  const double by_top_k = by_count ? kept.back() : 0;
  double total = 0;
  for (const double weight : weights) total += weight >= by_top_k ? weight : 0;

  // Those under this come to less than top_p leaves out, so they need no sorting.
  const double negligible = (1 - sampling.top_p) * total / static_cast<double>(weights.size());
  kept.clear();
  std::ranges::copy_if(weights, std::back_inserter(kept),
                       [&](double weight) { return weight >= std::max(by_top_k, std::min(negligible, 1.0)); });
  std::ranges::sort(kept, std::greater());
  double sum = 0;
  const auto last =
      std::ranges::find_if(kept, [&](double weight) { return (sum += weight) >= sampling.top_p * total; });
  return std::max(sampling.min_p, last == kept.end() ? kept.back() : *last);
}

// By halves, each with a number of its own. With one number for a whole running sum, rounding would move every token's
// border, and a draw would change with the layout thousands of times as often.
const float& drawn_from(std::span<const float> weights, RandomKey random) {
  for (uint64_t level = 0; weights.size() > 1; ++level) {
    const auto lower = weights.first(weights.size() / 2);
    const auto upper = weights.subspan(lower.size());
    const double below = total_of(lower);
    weights = random.uniform(level) < below / (below + total_of(upper)) ? lower : upper;
  }
  return weights[0];
}

ScoredToken draw_token(std::span<const float> logits, const Sampling& sampling, RandomKey random) {
  const float highest = highest_of(logits);
  if (sampling.temperature == 0) return {static_cast<int32_t>(std::ranges::find(logits, highest) - logits.begin())};
  std::vector<float> weights(logits.size());
  kernels::cpu::softmax_weights(logits, highest, static_cast<float>(sampling.temperature), weights.data());
  const double least = least_kept_weight(weights, sampling);
  if (least > 0) std::ranges::replace_if(weights, [&](float weight) { return weight < least; }, 0.F);
  const float& drawn = drawn_from(weights, random);
  return {static_cast<int32_t>(&drawn - weights.data()), static_cast<float>(std::log(drawn / total_of(weights)))};
}

}  // namespace

std::optional<Choice> sample(std::span<float> logits, const Sampling& sampling, History history, RandomKey random) {
  if (!all_finite(logits)) return std::nullopt;
  const std::vector<float> log_probs = sampling.top_log_probs ? log_softmax(logits) : std::vector<float>();
  penalise(logits, sampling, history);
  const auto [id, drawn_log_prob] = draw_token(logits, sampling, random);
  if (!sampling.top_log_probs) return Choice{{id}, drawn_log_prob};
  return Choice{{id, log_probs[id]}, drawn_log_prob, likeliest_of(log_probs, *sampling.top_log_probs)};
}

}  // namespace braid::inference
