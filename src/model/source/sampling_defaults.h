#pragma once

#include "model/source/model_source.h"

namespace braid::model {

// How a model's generation_config.json says to sample from it.
struct SamplingDefaults {
  std::optional<double> temperature{};  // 0 if it turns do_sample off
  std::optional<double> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<double> repetition_penalty{};
};

SamplingDefaults sampling_defaults(const ModelSource& source);

}  // namespace braid::model
