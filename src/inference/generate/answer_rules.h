#pragma once

#include "config/settings.h"
#include "inference/generate/fields.h"
#include "inference/generate/sampler.h"

namespace braid::inference {

// What a user may say about an answer, in options or in JSON.
struct AnswerRules {
  std::optional<int64_t> max_tokens{};
  Sampling sampling{};
  std::vector<std::string> stop{};
  std::optional<int64_t> seed{};
  bool ignore_eos = false;
};

// Refuses filters that the temperature leaves with no effect.
void check_sampling_settings(const config::Settings& settings);

AnswerRules answer_rules_of(const config::Options& options);

// The fields have the names of OpenAI's API, or where that has none, of vLLM's.
AnswerRules read_answer_rules(Fields& fields, AnswerRules defaults, int64_t vocabulary);

}  // namespace braid::inference
