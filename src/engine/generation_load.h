#pragma once

#include <cstdint>

#include "base/arithmetic.h"
#include "base/specs/batch.h"
#include "base/specs/mesh.h"

namespace braid::engine {

// The same on every rank.
struct GeneratorLimits {
  int64_t sequences = 1;     // that run at once
  int64_t pass_tokens = 1;   // of all sequences together
  int64_t context = 1;       // of one sequence, with its answer
  int64_t cache_tokens = 1;  // at least `context`

  int64_t pages() const { return ceil_div(cache_tokens, kPageTokens); }  // without the scratch page
};

constexpr int64_t usual_sequences(bool on_cpu) {
  return on_cpu ? 32 : 256;
}

// The answers that a run needs at one time, for a rollout or an evaluation.
struct GenerationLoad {
  int64_t prompts = 0;
  int64_t answers_each = 1;
  int64_t longest_prompt = 0;
  int64_t answer_tokens = 0;  // at most

  // The most that one pipeline has to make.
  int64_t share(const Mesh& mesh) const { return ceil_div(prompts * answers_each, mesh.stage_ranks()); }
  int64_t context() const { return longest_prompt + answer_tokens; }
  GeneratorLimits limits(const Mesh& mesh, int64_t most_sequences, int64_t micro_batch_tokens) const;
};

}  // namespace braid::engine
