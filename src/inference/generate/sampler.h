#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace at {
class Tensor;
}

namespace braid::ops {
class Context;
}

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

// What one sequence's next token depends on, besides the logits.
struct SamplingRequest {
  const Sampling& sampling;
  std::span<const int32_t> tokens;  // the prompt, and the completion so far
  int64_t prompt_size = 0;
  RandomKey random{0};
  std::span<const uint32_t> allowed{};  // a bit for each token that may be drawn, or empty for all
};

// Samples the next token from each row of logits. A row gets none if one of its logits is not finite.
std::vector<std::optional<SampledToken>> sample(ops::Context& context, const at::Tensor& logits,
                                                std::span<const SamplingRequest> requests);

// Returns the log-prob of each of `tokens` under its row of logits, with those of the `likeliest` most likely tokens.
std::vector<std::optional<SampledToken>> score(ops::Context& context, const at::Tensor& logits,
                                               std::span<const int32_t> tokens, int64_t likeliest);

}  // namespace braid::inference
