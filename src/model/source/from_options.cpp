#include "model/source/from_options.h"

#include "config/settings.h"

namespace braid::model {
namespace {

Json parsed_or_null(const config::JsonText& option) {
  return option.text.empty() ? Json() : Json::parse(option.text);
}

}  // namespace

ModelRequest model_request(const config::Options& options) {
  ModelRequest request{.model = options.model,
                       .base_model = options.base_model,
                       .revision = options.model_revision,
                       .is_from_recipe = !options.recipe.empty(),
                       .chat_template = options.chat_template,
                       .chat_template_kwargs = parsed_or_null(options.chat_template_kwargs),
                       .add_tokens = options.add_tokens,
                       .special_tokens = parsed_or_null(options.special_tokens),
                       .system_prompt = options.system_prompt,
                       .prompt_format = options.prompt_format,
                       .alpaca_prompt = options.alpaca_prompt,
                       .max_pixels = options.max_pixels};
  if (!options.model_overrides.text.empty()) request.overrides = Json::parse(options.model_overrides.text);
  if (options.init == "random") request.random_seed = options.seed;
  if (!options.quantize.empty()) request.quantize = quant_type_named(options.quantize);
  return request;
}

ModelRequest model_request_of_run(const Json& run) {
  config::Options original;
  for (const char* name : {"model", "base_model", "model_revision", "model_overrides", "init", "seed", "chat_template",
                           "add_tokens", "special_tokens", "quantize", "max_pixels"}) {
    config::restore_option(original, config::find_option(name, config::kTrain, name), run.at("options"));
  }
  return model_request(original);
}

}  // namespace braid::model
