#pragma once

#include "engine/engine.h"
#include "engine/generation_load.h"

namespace braid::inference {

// The limits that a user can set. The fields are named after their options.
struct GeneratorConfig {
  std::optional<int64_t> max_sequences{};
  std::optional<int64_t> micro_batch_tokens{};
  std::optional<int64_t> max_context{};
  std::optional<int64_t> cache_tokens{};
};

// Returns the limits that the config sets, with defaults that suit the device and its free memory. By default the KV
// cache is no larger than `sequences` sequences can fill. The context is never larger than the cache. Every rank must
// call this.
engine::GeneratorLimits choose_limits(engine::Engine& engine, const GeneratorConfig& config, int64_t context,
                                      int64_t sequences);

// Returns max_context if it is set, and otherwise the model's max_position_embeddings.
int64_t context_of(const model::Pretrained& pretrained, const GeneratorConfig& config);
// Throws an InputError if sequences of this length would pass the model's LengthLimit.
void check_length_limit(const model::Pretrained& pretrained, int64_t context);

// Returns a batch that needs at least as much memory as any forward pass within the limits.
Batch worst_case_batch(const engine::GeneratorLimits& limits);

// Appends a padding token, which belongs to no sequence and uses the scratch page.
void add_filler_row(Batch& batch, int adapter = 0);

}  // namespace braid::inference
