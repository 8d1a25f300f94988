#pragma once

#include "engine/engine.h"
#include "engine/generation_load.h"

namespace braid::inference {

// Returns the limits that the options set, with defaults that suit the device and its free memory. By default the KV
// cache is no larger than `sequences` sequences can fill. The context is never larger than the cache. Every rank must
// call this.
engine::GeneratorLimits choose_limits(engine::Engine& engine, const config::Options& options, int64_t context,
                                      int64_t sequences);

// Returns max_context if it is set, and otherwise the model's max_position_embeddings.
int64_t context_of(const model::Pretrained& pretrained, const config::Options& options);

// Returns a batch that needs at least as much memory as any forward pass within the limits.
Batch worst_case_batch(const engine::GeneratorLimits& limits);

// Appends a padding token, which belongs to no sequence and uses the scratch page.
void add_filler_row(Batch& batch, int adapter = 0);

}  // namespace braid::inference
