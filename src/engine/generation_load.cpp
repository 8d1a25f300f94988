#include "engine/generation_load.h"

#include <algorithm>

namespace braid::engine {

GeneratorLimits GenerationLoad::limits(const Mesh& mesh, int64_t most_sequences, int64_t micro_batch_tokens) const {
  const int64_t sequences = std::min(most_sequences, share(mesh));
  // Answers to one prompt start together, and share its pages. If they drift further apart, one waits.
  const int64_t prompts_at_once = std::min({prompts, sequences, ceil_div(sequences, answers_each) + 1});
  // Each has the prompt's last page for itself, and the scheduler keeps one to spare.
  const int64_t own_tokens = round_up(answer_tokens, kPageTokens) + 2 * kPageTokens;
  return {sequences, std::max(sequences, std::min(micro_batch_tokens, prompts_at_once * longest_prompt + sequences)),
          context(), prompts_at_once * longest_prompt + sequences * own_tokens};
}

}  // namespace braid::engine
