#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace braid::inference {

// Applied in this order, which is transformers'.
struct Sampling {
  std::map<int32_t, float> logit_bias{};
  double repetition_penalty = 1;  // for the tokens of the prompt and the answer
  double presence_penalty = 0;    // these two, for those of the answer
  double frequency_penalty = 0;
  double temperature = 0;  // 0 takes the likeliest token
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;
  double min_p = 0;
  // With this, a choice comes with its log-prob, and those of so many of the likeliest tokens.
  std::optional<int64_t> top_log_probs{};
};

// A log-prob is the model's own, before any of Sampling.
struct ScoredToken {
  int32_t id = 0;
  float log_prob = 0;
};

struct Choice {
  ScoredToken token;
  float drawn_log_prob = 0;  // under what it was drawn from
  std::vector<ScoredToken> likeliest{};
};

struct History {
  std::span<const int32_t> tokens;
  int64_t prompt_size = 0;
};

// Nothing if a logit is not finite. Overwrites the logits.
std::optional<Choice> sample(std::span<float> logits, const Sampling& sampling, History history, RandomKey random);

}  // namespace braid::inference
