#pragma once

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
  Json schema{};  // the JSON Schema that a completion follows, or null
};

// Returns the stop sequences in `given`, which is a string or a list of them. Throws a FieldError if any is invalid.
std::vector<std::string> checked_stops(const Json& given);

// Reads the parameters from JSON. The fields are named as in OpenAI's API or, where that has none, as in vLLM.
GenerationParams read_generation_params(Fields& fields, GenerationParams defaults, int64_t vocabulary,
                                        int64_t least_max_tokens = 1);

}  // namespace braid::inference
