#include "base/log.h"
#include "cli/printed_answer.h"
#include "cli/stages.h"
#include "engine/from_options.h"
#include "inference/generate/from_options.h"
#include "model/architectures/read_config.h"
#include "model/hf/tower_tensors.h"

namespace braid::cli {
namespace {

void check_generate_settings(const config::Settings& settings) {
  settings.require("model");
  const config::Options& options = settings.options();
  if (options.data.empty()) settings.require("prompt");
  if (options.prompt && !options.data.empty()) throw InputError("prompt and data both say what to answer; set one");
  if (!options.image.empty() && !options.prompt) throw InputError("image is for a prompt; a row of data names its own");
  for (const char* name : {"chat_template", "chat_template_kwargs", "system_prompt", "prompt_format"}) {
    if (options.raw_prompt && settings.is_set(name)) throw InputError("{} has no effect with raw_prompt", name);
  }
  for (const char* name :
       {"max_samples", "max_sequences", "columns", "prompt_template", "answer_template", "skip_bad_rows"}) {
    if (options.prompt && settings.is_set(name)) throw InputError("{} has no effect without data", name);
  }
  config::check_sampling_settings(settings);
}

// Generates a completion for each question, and prints them as JSON lines in the questions' order.
void generate_for_rows(inference::Generator& generator, const inference::PromptEncoder& prompt_encoder,
                       std::span<const inference::Question> questions, const config::Options& options) {
  const inference::GenerationParams rules = inference::generation_params_of(options);
  const engine::GeneratorLimits& limits = generator.limits();
  std::map<int64_t, inference::GeneratedText> unprinted;
  for (int64_t submitted = 0, printed = 0; printed < std::ssize(questions);) {
    for (; submitted < std::ssize(questions) && generator.load().waiting < limits.sequences; ++submitted) {
      inference::Request request =
          prompt_encoder.request(questions[submitted].prompt, rules, inference::sampling_key(options.seed, submitted));
      request.max_tokens = std::min(request.max_tokens, limits.context - std::ssize(request.prompt));
      request.on_token = [&answer = unprinted[submitted]](const inference::TokenOutput& piece) { answer.add(piece); };
      generator.submit(std::move(request));
    }
    generator.step();
    while (!unprinted.empty() && unprinted[printed].finish != inference::Finish::not_yet) {
      if (unprinted[printed].finish == inference::Finish::not_finite)
        throw RunError("{}: {}", questions[printed].origin, inference::kNotFinite);
      log::status("");
      print_now(to_line(unprinted[printed].to_row(questions[printed])) + "\n");
      unprinted.erase(printed);
      ++printed;
    }
    log::status(fmt::format("answering {} {}/{} rows", log::bar(1.0 * printed / questions.size(), 20), printed,
                            questions.size()));
  }
  log::status("");
}

void generate_on_rank(const config::Settings& settings, comm::World& world) {
  const config::Options& options = settings.options();
  const inference::GenerationParams rules = inference::generation_params_of(options);
  model::Pretrained pretrained = open_for_stages(options, world);
  const inference::PromptEncoder prompt_encoder(pretrained);
  const std::vector<inference::Question> questions =
      inference::read_questions(prompt_encoder, inference::question_config(options));
  ImageLoad images;
  for (const inference::Question& question : questions) images.add(question.prompt);
  if (images.image_tokens > 0) pretrained = model::with_tower(pretrained, images);
  if (images.image_tokens == 0 && options.max_pixels) throw InputError("max_pixels has no effect without an image");
  const inference::Question& longest =
      *std::ranges::max_element(questions, {}, [](const inference::Question& q) { return q.prompt.size(); });
  const std::string origin = options.prompt ? "prompt" : longest.origin;
  const inference::GeneratorConfig generator_config = inference::generator_config(options);
  model::length_limit_of(pretrained.config_json)
      .check(std::ssize(longest.prompt) + 1, origin + ": with its first new token, it", "Shorten it");
  if (const int64_t context = inference::context_of(pretrained, generator_config);
      std::ssize(longest.prompt) >= context)
    log::warn("{}: it has {} tokens, and the model's max_position_embeddings is {}", origin, longest.prompt.size(),
              context);

  log::enter_stage("loading the weights");
  ops::start_host(options.threads);
  engine::Engine engine(std::move(pretrained), engine::engine_config(options), world);
  const engine::GeneratorLimits limits = inference::choose_limits(
      engine, generator_config, std::ssize(longest.prompt) + options.max_tokens, std::ssize(questions));
  if (std::ssize(longest.prompt) >= limits.context) {
    throw InputError("{}: it has {} tokens, and the cache has room for {} with the answer (cache_tokens)", origin,
                     longest.prompt.size(), limits.context);
  }
  log::enter_stage("generating");
  inference::Generator generator(engine, limits);
  if (generator.is_leader() && options.prompt)
    print_answer(generator, prompt_encoder.request(questions[0].prompt, rules, inference::sampling_key(options.seed)));
  if (generator.is_leader() && !options.prompt) generate_for_rows(generator, prompt_encoder, questions, options);
  generator.finish();
}

}  // namespace

ExitStatus generate(const config::Settings& settings) {
  check_generate_settings(settings);
  return run_in_stages(settings, generate_on_rank);
}

}  // namespace braid::cli
