#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "backend/kernels/cpu/softmax.h"

namespace braid::kernels::cpu {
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

void report_likeliest(std::span<const float> log_probs, int64_t count, float* pairs) {
  std::vector<int32_t> ids(log_probs.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::partial_sort(ids, ids.begin() + count, {}, [&](int32_t id) { return std::pair(-log_probs[id], id); });
  for (int64_t i = 0; i < count; ++i) {
    pairs[2 * i] = static_cast<float>(ids[i]);
    pairs[2 * i + 1] = log_probs[ids[i]];
  }
}

// Returns the smallest weight that top-k, top-p and min-p all keep. Weights are unnormalised probabilities, of which
// the largest is 1.
double min_kept_weight(std::span<const float> weights, const SamplingRule& rule) {
  const bool has_top_k = rule.top_k > 0 && rule.top_k < std::ssize(weights);
  if (!has_top_k && rule.top_p >= 1) return rule.min_p;
  std::vector<double> kept(has_top_k ? rule.top_k : 0);
  std::ranges::partial_sort_copy(weights, kept, std::greater());
  const double top_k_threshold = has_top_k ? kept.back() : 0;
  double total = 0;
  for (const double weight : weights) total += weight >= top_k_threshold ? weight : 0;

  // Weights below this sum to less than top_p leaves out, so they need no sorting.
  const double negligible = (1 - rule.top_p) * total / static_cast<double>(weights.size());
  kept.clear();
  std::ranges::copy_if(weights, std::back_inserter(kept),
                       [&](double weight) { return weight >= std::max(top_k_threshold, std::min(negligible, 1.0)); });
  std::ranges::sort(kept, std::greater());
  double sum = 0;
  const auto last = std::ranges::find_if(kept, [&](double weight) {
    sum += weight;
    return sum >= rule.top_p * total;
  });
  return std::max(rule.min_p, last == kept.end() ? kept.back() : *last);
}

const float& draw_by_bisection(std::span<const float> weights, RandomKey random) {
  for (uint64_t level = 0; weights.size() > 1; ++level) {
    const auto lower = weights.first(weights.size() / 2);
    const auto upper = weights.subspan(lower.size());
    const double below = sum_of(lower);
    weights = random.uniform(level) < below / (below + sum_of(upper)) ? lower : upper;
  }
  return weights[0];
}

// Returns the token, and its log-prob under the rule. The logits become weights.
std::pair<int64_t, float> draw_token(std::span<float> values, const SamplingRule& rule) {
  const float highest = max_of(values);
  if (rule.temperature == 0) return {std::ranges::find(values, highest) - values.begin(), 0};
  softmax_weights(values, highest, static_cast<float>(rule.temperature), values.data());
  const double min_weight = min_kept_weight(values, rule);
  if (min_weight > 0) std::ranges::replace_if(values, [&](float weight) { return weight < min_weight; }, 0.F);
  const float& drawn = draw_by_bisection(values, rule.random);
  return {&drawn - values.data(), static_cast<float>(std::log(drawn / sum_of(values)))};
}

void sample_row(const SamplingProblem& problem, int64_t row) {
  const SamplingRule& rule = problem.rules[row];
  const std::span<float> logits(problem.workspace.row(row), problem.logits.columns);
  float* result = problem.results.row(row);
  upcast_logits(problem.logits.block(row, 1, 0, problem.logits.columns), logits.data());
  if (!all_finite(logits)) {
    result[SampleColumn::kId] = -1;
    return;
  }
  const std::vector<float> log_probs = rule.likeliest >= 0 ? log_softmax(logits) : std::vector<float>();
  for (const LogitAdjustment& adjustment : std::span(problem.adjustments + rule.first_adjustment, rule.adjustments))
    logits[adjustment.id] = adjustment.applied_to(logits[adjustment.id]);
  for (int64_t id = 0; rule.first_mask_word >= 0 && id < std::ssize(logits); ++id)
    logits[id] = problem.allows(rule, id) ? logits[id] : -INFINITY;
  const auto [id, sampled_log_prob] = draw_token(logits, rule);
  result[SampleColumn::kId] = static_cast<float>(id);
  result[SampleColumn::kSampledLogProb] = sampled_log_prob;
  if (rule.likeliest < 0) return;
  result[SampleColumn::kLogProb] = log_probs[id];
  report_likeliest(log_probs, rule.likeliest, result + SampleColumn::kLikeliest);
}

}  // namespace

void sample_tokens(const SamplingProblem& problem) {
  parallel_tasks(problem.logits.rows, [&](int /*thread*/, int64_t row) { sample_row(problem, row); });
}

}  // namespace braid::kernels::cpu
