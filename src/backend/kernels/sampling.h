#pragma once

#include "backend/kernels/views.h"
#include "base/random.h"

namespace braid::kernels {

// A change to one token's logit. The bias comes first, then the repetition penalty, and then the subtracted penalty.
struct LogitAdjustment {
  int32_t id = 0;
  float bias = 0;
  float repetition_penalty = 1;
  float subtracted = 0;

  constexpr float applied_to(float logit) const {
    const float biased = logit + bias;
    return (biased < 0 ? biased * repetition_penalty : biased / repetition_penalty) - subtracted;
  }
};

// How to draw a token from one row of logits. Its adjustments come first, and then the fields in their order.
struct SamplingRule {
  RandomKey random{0};
  int64_t first_adjustment = 0;
  int64_t adjustments = 0;       // each is for a different token
  int64_t first_mask_word = -1;  // in `masks`, of a bit for each token that may be drawn; -1 allows all
  double temperature = 0;        // 0 is greedy decoding
  int64_t top_k = 0;             // 0 keeps all tokens
  double top_p = 1;
  double min_p = 0;
  int64_t likeliest = -1;  // how many of the likeliest tokens to report, or -1 to report no log-prob of the model's
};

// The columns of a row's result. Token ids are exact in fp32.
struct SampleColumn {
  static constexpr int64_t kId = 0;              // -1 if a logit is not finite
  static constexpr int64_t kSampledLogProb = 1;  // under the distribution that was sampled
  static constexpr int64_t kLogProb = 2;         // the model's own, before the rule
  static constexpr int64_t kLikeliest = 3;       // an id and a log-prob for each, with the lower id first in a tie
};

// A token is drawn by halving the range of ids, with a new random number at each level. With one number against a
// cumulative sum, rounding would move every token's boundary, and a draw would change with the layout or the device
// thousands of times as often.
struct SamplingProblem {
  Rows logits;
  const SamplingRule* rules;
  const LogitAdjustment* adjustments;
  const uint32_t* masks;
  Matrix workspace;  // shaped as the logits
  Matrix results;

  constexpr bool allows(const SamplingRule& rule, int64_t id) const {
    return ((masks[rule.first_mask_word + id / 32] >> (id % 32)) & 1) != 0;
  }
};

}  // namespace braid::kernels
