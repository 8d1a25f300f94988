#pragma once

#include "config/settings.h"
#include "inference/generate/fields.h"
#include "inference/generate/sampler.h"

namespace braid::inference {

// The generation parameters that a user can set, in options or in JSON.
struct GenerationParams {
  std::optional<int64_t> max_tokens{};
  Sampling sampling{};
  std::vector<std::string> stop{};
  std::optional<int64_t> seed{};
  bool ignore_eos = false;
};

// Refuses top_k, top_p and min_p at temperature 0, where they have no effect.
void check_sampling_settings(const config::Settings& settings);

GenerationParams generation_params_of(const config::Options& options);

// Reads the parameters from JSON. The fields are named as in OpenAI's API or, where that has none, as in vLLM.
GenerationParams read_generation_params(Fields& fields, GenerationParams defaults, int64_t vocabulary);

}  // namespace braid::inference
