#pragma once

#include "pretrained/engine.h"

namespace braid {

// The same on every rank.
struct GeneratorLimits {
  int64_t sequences = 1;     // that run at once
  int64_t pass_tokens = 1;   // of all sequences together
  int64_t context = 1;       // of one sequence, with its answer
  int64_t cache_tokens = 1;  // at least `context`

  int64_t pages() const;  // without the scratch page
};

// What the options say, and for the rest what suits the device and its free memory. The cache is never larger than so
// many sequences can fill, nor the context than the cache. Every rank calls this.
GeneratorLimits choose_limits(Engine& engine, const Options& options, int64_t context, int64_t sequences);

// max_context, or else the model's own.
int64_t context_of(const Pretrained& pretrained, const Options& options);

// No pass within the limits needs more memory than this one.
Batch worst_pass(const GeneratorLimits& limits);

// A row that belongs to no sequence.
void add_filler_row(Batch& batch, int adapter = 0);

}  // namespace braid
