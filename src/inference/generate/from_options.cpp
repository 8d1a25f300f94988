#include "inference/generate/from_options.h"

#include "config/options.h"
#include "data/from_options.h"
#include "inference/generate/json_schema.h"

namespace braid::inference {

GenerationParams generation_params_of(const config::Options& options) {
  const std::string& format = options.response_format.text;
  return {.max_tokens = options.max_tokens,
          .sampling = {.repetition_penalty = options.repetition_penalty,
                       .presence_penalty = options.presence_penalty,
                       .frequency_penalty = options.frequency_penalty,
                       .temperature = options.temperature,
                       .top_k = options.top_k,
                       .top_p = options.top_p,
                       .min_p = options.min_p},
          .stop = checked_stops(options.stop),
          .seed = options.seed,
          .schema = format.empty() ? Json() : schema_of_response_format(Json::parse(format))};
}

GeneratorConfig generator_config(const config::Options& options) {
  return {.max_sequences = options.max_sequences,
          .micro_batch_tokens = options.micro_batch_tokens,
          .max_context = options.max_context,
          .cache_tokens = options.cache_tokens};
}

QuestionConfig question_config(const config::Options& options) {
  return {.prompt = options.prompt,
          .images = options.image,
          .reading = data::read_options_of(options),
          .raw_prompt = options.raw_prompt,
          .has_system_prompt = options.system_prompt.has_value(),
          .requires_chat = options.prompt_format == "chat"};
}

}  // namespace braid::inference
