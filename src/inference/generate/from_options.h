#pragma once

#include "inference/generate/generation_params.h"
#include "inference/generate/limits.h"
#include "inference/generate/questions.h"

namespace braid::config {
struct Options;
}

// Makes the generator's configs from the flat options.
namespace braid::inference {

GenerationParams generation_params_of(const config::Options& options);
GeneratorConfig generator_config(const config::Options& options);
QuestionConfig question_config(const config::Options& options);

}  // namespace braid::inference
