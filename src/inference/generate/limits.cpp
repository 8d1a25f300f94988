#include "inference/generate/limits.h"

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/layout/costs.h"
#include "model/architectures/read_config.h"

namespace braid::inference {
namespace {

// The default token budgets of a forward pass. Such a pass takes about ten times as long as one of a single token.
constexpr int64_t kPassTokensOnCpu = 128;
constexpr int64_t kPassTokensElsewhere = 2048;
// Used if the config has no max_position_embeddings. No architecture's default in transformers is lower.
constexpr int64_t kDefaultContext = 2048;

// Returns the default size of the KV cache. The host must leave memory for other programs, and a GPU only for one
// pass's activations.
int64_t bytes_for_cache(const engine::Engine& engine) {
  const c10::Device device = engine.context.device();
  if (!device.is_cpu()) return ops::free_memory_bytes(device) / 100 * 85;
  return (usable_memory_bytes() / engine.world.ranks_on_own_node() - resident_bytes()) / 2;
}

int64_t least_of_ranks(engine::Engine& engine, int64_t own) {
  return std::ranges::min(comm::all_gather(engine.world.everyone(), own).get<std::vector<int64_t>>());
}

// Returns how many sequences may run at once by default. Their recurrent states get at most half of the cache's memory.
int64_t default_sequences(engine::Engine& engine) {
  const int64_t most = engine::default_max_sequences(engine.context.device().is_cpu());
  if (!engine.spec().is_recurrent()) return most;
  const int64_t state_bytes = engine::cache_bytes_on_stage(engine.spec(), engine.strategy, engine.stage()).per_state;
  engine::GeneratorLimits limits{.sequences = most};
  while (limits.sequences > 1 && 2 * limits.state_slots() * state_bytes > bytes_for_cache(engine))
    limits.sequences /= 2;
  return least_of_ranks(engine, limits.sequences);
}

void check_cache_fits(const engine::Engine& engine, const engine::GeneratorLimits& limits) {
  const engine::CacheBytes needed = engine::cache_bytes_on_stage(engine.spec(), engine.strategy, engine.stage());
  const c10::Device device = engine.context.device();
  const int64_t free = (device.is_cpu() ? 2 * bytes_for_cache(engine) : ops::free_memory_bytes(device)) -
                       limits.state_slots() * needed.per_state;
  const double bytes = 1.0 * limits.cache_tokens * std::max<int64_t>(needed.per_token, 1) +
                       1.0 * std::min(limits.sliding_tokens, limits.cache_tokens) * needed.per_sliding_token;
  if (bytes <= free) return;
  throw InputError("cache_tokens: {} need {}, and {} is left beside the weights{}", limits.cache_tokens,
                   log::bytes(bytes), log::bytes(std::max<int64_t>(free, 0)),
                   limits.window > 0 ? ". The sliding layers need less with a lower max_sequences" : "");
}

// Sets the cache's sizes to what the sequences can fill, or else to the most that fits on every rank.
void fit_cache_to_memory(engine::Engine& engine, engine::GeneratorLimits& limits) {
  const engine::CacheBytes needed = engine::cache_bytes_on_stage(engine.spec(), engine.strategy, engine.stage());
  const int64_t bytes = bytes_for_cache(engine) - limits.state_slots() * needed.per_state;
  limits.cache_tokens = std::min(least_of_ranks(engine, needed.cache_tokens_in(bytes, limits)),
                                 limits.sequences * round_up(limits.context, kPageTokens));
  limits.sliding_tokens = least_of_ranks(engine, needed.sliding_tokens_in(bytes, limits));
}

}  // namespace

engine::GeneratorLimits choose_limits(engine::Engine& engine, const GeneratorConfig& config, int64_t context,
                                      int64_t sequences) {
  const bool on_cpu = engine.context.device().is_cpu();
  engine::GeneratorLimits limits{
      .sequences = std::min(sequences, config.max_sequences ? *config.max_sequences : default_sequences(engine)),
      .pass_tokens = config.micro_batch_tokens.value_or(on_cpu ? kPassTokensOnCpu : kPassTokensElsewhere),
      .context = std::min(context, model::length_limit_of(engine.pretrained.config_json).tokens),
      .window = engine.spec().longest_window()};
  // Prefill is chunked finely only so that it does not stall other sequences.
  if (limits.sequences == 1) limits.pass_tokens = engine.micro_batch_tokens;
  limits.pass_tokens = engine.spec().pass_tokens(limits.pass_tokens, limits.sequences);
  if (config.cache_tokens) {
    limits.cache_tokens = *config.cache_tokens;
    limits.sliding_tokens = limits.ample_sliding_tokens();
    check_cache_fits(engine, limits);
  } else {
    fit_cache_to_memory(engine, limits);
  }
  limits.context = std::min(limits.context, limits.cache_tokens);
  if (config.max_context > limits.cache_tokens) {
    throw InputError("max_context is {}, and the cache has room for {} tokens", *config.max_context,
                     limits.cache_tokens);
  }
  return limits;
}

int64_t context_of(const model::Pretrained& pretrained, const GeneratorConfig& config) {
  const Json text_config = model::text_config_with_defaults(pretrained.config_json);
  model::ConfigReader reader(text_config, pretrained.source.base / "config.json");
  const int64_t trained = reader.count("max_position_embeddings", kDefaultContext);
  const LengthLimit limit = model::length_limit_of(pretrained.config_json);
  limit.check(config.max_context.value_or(0), "max_context", "Lower it");
  if (config.max_context > trained)
    log::warn("max_context is {}, and the model's max_position_embeddings {}", *config.max_context, trained);
  return config.max_context.value_or(std::min(trained, limit.tokens));
}

void check_length_limit(const model::Pretrained& pretrained, int64_t context) {
  model::length_limit_of(pretrained.config_json)
      .check(context, "the longest prompt with its completion", "Allow fewer tokens in a completion");
}

Batch worst_case_batch(const engine::GeneratorLimits& limits) {
  const std::vector<int32_t> pages(ceil_div(limits.context, kPageTokens), kScratchPage);
  Batch batch;
  const auto add = [&](int64_t count) {
    Segment segment{.first_position = limits.context - count, .pages = pages};
    // The window may start at the very end of a page.
    if (limits.slides())
      segment.sliding = {first_page_in_window(segment.first_position - kPageTokens + 1, limits.window), pages};
    batch.add(std::vector<int32_t>(count), {}, segment);
    batch.scored_rows.push_back(batch.rows() - 1);
  };
  for (int64_t i = 0; i < limits.sequences; ++i) add(1);
  for (int64_t left = std::min(limits.pass_tokens, limits.cache_tokens); left > 1; left -= limits.context)
    add(std::min(left, limits.context));
  return batch;
}

void add_filler_row(Batch& batch, int adapter) {
  batch.add(std::array{0}, {}, {.adapter = adapter, .pages = {kScratchPage}});
  batch.scored_rows.push_back(batch.rows() - 1);
}

}  // namespace braid::inference
