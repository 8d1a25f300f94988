// How a Session generates with the weights that it trains.

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/session/session.h"
#include "inference/generate/generator.h"
#include "inference/generate/limits.h"

namespace braid::engine {
namespace {

// Ranks that generate independently synchronise only once in this many forward passes.
constexpr int kPassesBetweenSyncs = 8;

// Generates this rank's completions. The generator's KV cache and any all-gathered weights are freed on return.
std::vector<inference::GeneratedText> generate_local_share(
    Engine& engine, const GeneratorLimits& limits, int64_t count,
    const std::function<inference::Request(int64_t index)>& request_for, const std::function<bool()>& should_stop) {
  inference::Generator generator(engine, limits);
  const int pipelines = engine.strategy.mesh.stage_ranks();
  const auto [begin, end] =
      partition_range(generator.is_leader() ? count : 0, engine.world.rank() % pipelines, pipelines);
  std::vector<inference::GeneratedText> local(end - begin);
  for (int64_t index = begin; index < end; ++index) {
    inference::Request request = request_for(index);
    request.on_token = [&answer = local[index - begin]](const inference::TokenOutput& piece) { answer.add(piece); };
    generator.submit(std::move(request));
  }
  for (int64_t left = count; left > 0;) {
    log::status(fmt::format("generating {} {}/{}", log::bar(1 - 1.0 * left / count, 20), count - left, count));
    generator.advance(engine.world.size() > 1 ? kPassesBetweenSyncs : 1);
    const inference::SchedulerStats load = generator.load();
    const bool stops = should_stop && should_stop();
    const std::vector<double> sums = comm::sum_over_ranks(
        engine.world.everyone(), {static_cast<double>(load.running + load.waiting), stops ? 1.0 : 0.0});
    if (sums[1] > 0) throw Interrupted();
    left = static_cast<int64_t>(sums[0]);
  }
  log::status("");
  return local;
}

}  // namespace

std::vector<inference::GeneratedText> Session::sample(
    int64_t count, const std::function<inference::Request(int64_t index)>& request_for, const GeneratorLimits& limits,
    const std::function<bool()>& should_stop) {
  Json local = Json::array();
  for (const inference::GeneratedText& answer : generate_local_share(engine_, limits, count, request_for, should_stop))
    local.push_back(Json::array({answer.text, answer.tokens, answer.drawn_log_probs, answer.log_probs, answer.finish}));
  std::vector<inference::GeneratedText> answers;
  for (const Json& rank_result : comm::all_gather(everyone(), local)) {
    for (const Json& answer : rank_result)
      answers.push_back({.text = answer[0],
                         .tokens = answer[1],
                         .drawn_log_probs = answer[2],
                         .log_probs = answer[3],
                         .finish = answer[4]});
  }
  return answers;
}

const inference::PromptEncoder& Session::prompt_encoder() {
  return prompt_encoder_ ? *prompt_encoder_ : prompt_encoder_.emplace(engine_.pretrained);
}

std::vector<inference::GeneratedText> Session::sample(const std::vector<std::string>& prompts,
                                                      const inference::GenerationParams& params) {
  std::vector<std::vector<int32_t>> tokens;
  tokens.reserve(prompts.size());
  for (const std::string& prompt : prompts)
    tokens.push_back(inference::read_questions(prompt_encoder(), {.prompt = prompt}).front().prompt);
  std::vector<inference::GeneratedText> completions = sample_tokens(tokens, params);
  if (std::ranges::count(completions, inference::Finish::not_finite, &inference::GeneratedText::finish) > 0)
    throw RunError("{}", inference::kNotFinite);
  return completions;
}

std::vector<inference::GeneratedText> Session::sample_tokens(const std::vector<std::vector<int32_t>>& prompts,
                                                             const inference::GenerationParams& params) {
  if (params.max_tokens.value_or(0) < 1) throw InputError("sample needs max_tokens, of at least 1");
  if (prompts.empty()) return {};
  const inference::PromptEncoder& encoder = prompt_encoder();
  GenerationLoad load{.prompts = std::ssize(prompts), .answer_tokens = params.max_tokens.value_or(1)};
  for (const auto& prompt : prompts) load.longest_prompt = std::max(load.longest_prompt, std::ssize(prompt));
  inference::check_length_limit(engine_.pretrained, load.context());
  // The KV cache is made for the whole length, so a max_tokens that means "no limit" must not reach the allocator.
  if (const int64_t context = inference::context_of(engine_.pretrained, {}); load.answer_tokens > context)
    throw InputError("max_tokens is {}, and the model's context has {} tokens", load.answer_tokens, context);
  // Some ranks make no request, and they too must refuse parameters that are bad.
  encoder.request(prompts.front(), params, seed_);

  // Without a seed of its own, each call draws new completions, and a session that is loaded draws the same again.
  const RandomKey call_key = seed_.with("sample").with(optimizer_state.updates).with(samples_since_update_);
  ++samples_since_update_;
  const auto request_for = [&](int64_t index) {
    const RandomKey key = params.seed ? inference::sampling_key(*params.seed, index) : call_key.with(index);
    inference::Request request = encoder.request(prompts[index], params, key);
    if (!params.ignore_eos) request.stop_ids.insert(stop_ids_.begin(), stop_ids_.end());
    return request;
  };
  return sample(load.prompts, request_for, engine_.limits_for(load));
}

}  // namespace braid::engine
