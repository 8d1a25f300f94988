#pragma once

#include <cfloat>

#include "backend/kernels/cuda/packs.h"

// Sampling. A thread block handles one row of logits, and all its threads follow the same branches.
namespace braid::kernels::cuda {

template <typename Body>
__device__ void for_ids(int begin, int end, const Body& body) {
#pragma unroll 4
  for (int id = begin + static_cast<int>(threadIdx.x); id < end; id += static_cast<int>(blockDim.x)) body(id);
}

template <typename Term>
__device__ float sum_over_ids(int begin, int end, const Term& term) {
  float sum = 0;
  for_ids(begin, end, [&](int id) { sum += term(id); });
  return block_reduce(sum, Sum());
}

struct RankedToken {
  float logit = INFINITY;
  int id = -1;

  __device__ bool precedes(RankedToken other) const {
    return logit > other.logit || (logit == other.logit && id < other.id);
  }
};

// Returns the likeliest of the tokens that rank after `previous`.
__device__ inline RankedToken next_likeliest(const float* logits, int count, RankedToken previous = {}) {
  RankedToken best{-INFINITY, count};
  for_ids(0, count, [&](int id) {
    const RankedToken token{logits[id], id};
    if (previous.precedes(token) && token.precedes(best)) best = token;
  });
  const float highest = block_reduce(best.logit, Largest());
  const auto candidate = static_cast<float>(best.logit == highest ? best.id : count);
  return {highest, static_cast<int>(-block_reduce(-candidate, Largest()))};
}

// Returns the largest threshold for which the weights that reach it have a total measure() of `needed`. Weights lie in
// [0, 1], where their 30 low bits order them, so each pass over them finds three bits of the threshold.
template <typename Measure>
__device__ float threshold_for(const float* weights, int count, float needed, const Measure& measure) {
  constexpr int kCandidates = 7;
  uint32_t found = 0;
  for (int shift = 27; shift >= 0; shift -= 3) {
    float totals[kCandidates]{};
    for_ids(0, count, [&](int id) {
      const float weight = weights[id];
      const float amount = measure(weight);
      each<kCandidates>([&](int i) { totals[i] += bits_of(weight) >= found + ((i + 1U) << shift) ? amount : 0; });
    });
    uint32_t digit = 0;
    each<kCandidates>([&](int i) { digit += block_reduce(totals[i], Sum()) >= needed ? 1 : 0; });
    found += digit << shift;
  }
  return fminf(from_bits(found), 1);
}

// Returns the smallest weight that top-k, top-p and min-p all keep.
__device__ inline float min_kept_weight(const float* weights, int count, const SamplingRule& rule) {
  float least = 0;
  if (rule.top_k > 0 && rule.top_k < count)
    least = threshold_for(weights, count, static_cast<float>(rule.top_k), [](float) { return 1.F; });
  if (rule.top_p < 1) {
    const auto kept = [least](float weight) { return weight >= least ? weight : 0; };
    const float total = sum_over_ids(0, count, [&](int id) { return kept(weights[id]); });
    least = fmaxf(least, threshold_for(weights, count, static_cast<float>(rule.top_p) * total, kept));
  }
  return fmaxf(least, static_cast<float>(rule.min_p));
}

// Turns the logits into weights, and returns the token that is drawn and its log-prob.
__device__ inline RankedToken draw_token(float* values, int count, float highest, const SamplingRule& rule) {
  const float temperature = fmaxf(static_cast<float>(rule.temperature), FLT_MIN);
  for_ids(0, count, [&](int id) { values[id] = expf((values[id] - highest) / temperature); });
  __syncthreads();
  const float least = min_kept_weight(values, count, rule);
  const auto kept = [&](int id) { return values[id] >= least ? values[id] : 0; };
  int begin = 0;
  int end = count;
  float total = 1;
  for (int level = 0; end - begin > 1; ++level) {
    const int middle = begin + (end - begin) / 2;
    const double below = sum_over_ids(begin, middle, kept);
    const double both = below + sum_over_ids(middle, end, kept);
    if (level == 0) total = static_cast<float>(both);
    if (rule.random.uniform(level) * both < below) {
      end = middle;
    } else {
      begin = middle;
    }
  }
  return {logf(values[begin] / total), begin};
}

// Reports the likeliest tokens, and returns the log-sum-exp.
__device__ inline float report_likeliest(const float* logits, int count, int64_t wanted, float* pairs) {
  RankedToken token = next_likeliest(logits, count);
  const float highest = token.logit;
  const float log_sum_exp = highest + logf(sum_over_ids(0, count, [&](int id) { return expf(logits[id] - highest); }));
  for (int64_t i = 0; i < wanted; ++i) {
    if (i > 0) token = next_likeliest(logits, count, token);
    if (threadIdx.x > 0) continue;
    pairs[2 * i] = static_cast<float>(token.id);
    pairs[2 * i + 1] = token.logit - log_sum_exp;
  }
  return log_sum_exp;
}

template <typename T>
__global__ void __launch_bounds__(kLargestBlock, 1) sample_kernel(SamplingProblem problem) {
  const SamplingRule& rule = problem.rules[blockIdx.x];
  const int count = static_cast<int>(problem.logits.columns);
  const T* logits = problem.logits.row<T>(blockIdx.x);
  float* values = problem.workspace.row(blockIdx.x);
  float* result = problem.results.row(blockIdx.x);
  const float nan_unless_finite = sum_over_ids(0, count, [&](int id) {
    const auto logit = static_cast<float>(logits[id]);
    values[id] = logit;
    return logit * 0;
  });
  if (IsNaN(nan_unless_finite)) {
    if (threadIdx.x == 0) result[SampleColumn::kId] = -1;
    return;
  }
  const float log_sum_exp =
      rule.likeliest >= 0 ? report_likeliest(values, count, rule.likeliest, result + SampleColumn::kLikeliest) : 0;
  for_ids(0, static_cast<int>(rule.adjustments), [&](int i) {
    const LogitAdjustment adjustment = problem.adjustments[rule.first_adjustment + i];
    values[adjustment.id] = adjustment.applied_to(values[adjustment.id]);
  });
  __syncthreads();
  if (rule.first_mask_word >= 0) {
    for_ids(0, count, [&](int id) { values[id] = problem.allows(rule, id) ? values[id] : -INFINITY; });
    __syncthreads();
  }
  const RankedToken best = next_likeliest(values, count);
  const RankedToken drawn =
      rule.temperature == 0 ? RankedToken{0, best.id} : draw_token(values, count, best.logit, rule);
  if (threadIdx.x > 0) return;
  result[SampleColumn::kId] = static_cast<float>(drawn.id);
  result[SampleColumn::kSampledLogProb] = drawn.logit;
  if (rule.likeliest >= 0) result[SampleColumn::kLogProb] = static_cast<float>(logits[drawn.id]) - log_sum_exp;
}

inline void sample_tokens(const SamplingProblem& problem) {
  const auto threads = std::min<int64_t>(round_up(ceil_div(problem.logits.columns, kWide), kWarp), kLargestBlock);
  with_type(problem.logits.dtype,
            [&]<typename T>(T) { launch(sample_kernel<T>, problem.logits.rows, static_cast<int>(threads), problem); });
}

}  // namespace braid::kernels::cuda
