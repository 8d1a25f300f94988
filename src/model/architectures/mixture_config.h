#pragma once

#include "model/architectures/model_config.h"

// How each architecture's config describes its experts. Where one is silent, these assume what transformers does.
namespace braid {

MixtureConfig read_qwen2_mixture(ConfigReader& reader, int64_t layers);
MixtureConfig read_qwen3_mixture(ConfigReader& reader, int64_t layers);
MixtureConfig read_mixtral_mixture(ConfigReader& reader, int64_t layers);
MixtureConfig read_deepseek_mixture(ConfigReader& reader, int64_t layers);

}  // namespace braid
