#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace braid::inference {

// Sampling parameters. They are applied in this order, as in transformers.
struct Sampling {
  std::map<int32_t, float> logit_bias{};
  double repetition_penalty = 1;  // applies to the tokens of the prompt and the completion
  double presence_penalty = 0;    // this and frequency_penalty apply only to the completion's tokens
  double frequency_penalty = 0;
  double temperature = 0;  // 0 is greedy decoding
  int64_t top_k = 0;       // 0 keeps all tokens
  double top_p = 1;
  double min_p = 0;
  // If set, a Choice has its token's log-prob, and those of this many of the likeliest tokens.
  std::optional<int64_t> top_log_probs{};
};

// A token with the model's own log-prob, before any sampling parameter is applied.
struct ScoredToken {
  int32_t id = 0;
  float log_prob = 0;
};

struct SampledToken {
  ScoredToken token;
  float sampled_log_prob = 0;  // under the distribution that was sampled, after all sampling parameters
  std::vector<ScoredToken> likeliest{};
};

struct History {
  std::span<const int32_t> tokens;
  int64_t prompt_size = 0;
};

// Samples the next token, or returns nothing if a logit is not finite. Overwrites the logits.
std::optional<SampledToken> sample(std::span<float> logits, const Sampling& sampling, History history,
                                   RandomKey random);

}  // namespace braid::inference
