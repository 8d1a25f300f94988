#pragma once

#include "engine/engine.h"
#include "engine/generation_load.h"

namespace braid::inference {

// What the options say, and for the rest what suits the device and its free memory. The cache is never larger than so
// many sequences can fill, nor the context than the cache. Every rank calls this.
engine::GeneratorLimits choose_limits(engine::Engine& engine, const config::Options& options, int64_t context,
                                      int64_t sequences);

// max_context, or else the model's own.
int64_t context_of(const model::Pretrained& pretrained, const config::Options& options);

// No pass within the limits needs more memory than this one.
Batch worst_pass(const engine::GeneratorLimits& limits);

// A row that belongs to no sequence.
void add_filler_row(Batch& batch, int adapter = 0);

}  // namespace braid::inference
