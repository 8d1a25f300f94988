#include "generate/generate.h"

#include "generate/sampler.h"

namespace braid {

bool generate(Engine& engine, const GenerationRequest& request, const std::function<void(int32_t)>& on_token) {
  const Program program = engine.forward_program(1);
  std::vector<int32_t> tokens = request.prompt;
  DecodeState state{.capacity = std::ssize(tokens) + request.max_tokens};
  // A long prompt takes several passes, and every later token one.
  for (int64_t seen = 0; std::ssize(tokens) < state.capacity;) {
    const int64_t count = std::min(engine.micro_batch_tokens, std::ssize(tokens) - seen);
    Batch batch;
    batch.add(std::span(tokens).subspan(seen, count), {}, {.first_position = seen});
    seen += count;
    if (seen == std::ssize(tokens)) batch.scored_rows = {count - 1};
    const Tensor logits = engine.run(program, {.micro_batches = {&batch, 1}, .decode = &state}).outputs[0];
    if (batch.scored_rows.empty()) continue;

    const int32_t token = sample(engine.context.download(logits), request.temperature, request.seed.uniform(seen));
    if (request.stop_ids.contains(token)) return true;
    tokens.push_back(token);
    on_token(token);
  }
  return false;
}

}  // namespace braid
