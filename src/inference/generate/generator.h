#pragma once

#include "inference/generate/model_runner.h"
#include "inference/generate/request.h"
#include "inference/generate/scheduler.h"

namespace braid::inference {

// Generates completions with continuous batching: requests join and leave between forward passes. Apart from rounding,
// a completion depends only on its own request. Only one thread may use it.
class Generator {
 public:
  // Every rank constructs its generator at the same time. The weights must not change while it lives.
  Generator(engine::Engine& engine, const engine::GeneratorLimits& limits);

  // Only a leading rank takes requests. The other ranks just call finish().
  bool is_leader() const { return runner_.is_leader(); }
  const engine::GeneratorLimits& limits() const { return limits_; }
  SchedulerStats load() const { return scheduler_.load(); }

  // The prompt must not be empty, and must fit in the context together with max_tokens.
  void submit(Request request);
  // Runs one forward pass if this rank has a request, and returns whether it did.
  bool step();
  // Runs up to `passes` forward passes, for this rank's requests or for ranks that need this one. Returns false if the
  // requests ran out first.
  bool advance(int passes);
  // Runs forward passes until the requests run out.
  void finish();

 private:
  struct RequestSequence : Sequence {
    Request request;
    std::optional<GrammarCursor> cursor{};
    std::vector<SampledToken> prompt_scores{};
  };

  bool run_pass();
  void drop_cancelled();
  Tensor score_prompts(std::span<const Slice> slices, const Tensor& logits);
  void sample_next_tokens(std::span<RequestSequence* const> sequences, const Tensor& logits);
  static TokenOutput next_piece(RequestSequence& sequence, const std::optional<SampledToken>& choice);

  ops::Context& context_;
  engine::GeneratorLimits limits_;
  ModelRunner runner_;
  Scheduler scheduler_;
  std::list<RequestSequence> sequences_;
};

}  // namespace braid::inference
