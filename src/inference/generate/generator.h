#pragma once

#include "inference/generate/model_runner.h"
#include "inference/generate/request.h"
#include "inference/generate/scheduler.h"

namespace braid::inference {

// Answers any number of requests, which join and leave between passes. Beyond rounding, an answer depends on its own
// request alone. One thread uses it.
class Generator {
 public:
  // Every rank makes its own at the same time. The weights must stay as they are while it lives.
  Generator(engine::Engine& engine, const engine::GeneratorLimits& limits);

  // Only a rank that leads takes requests. The others' part is to call finish().
  bool leads() const { return passes_.leads(); }
  const engine::GeneratorLimits& limits() const { return limits_; }
  Load load() const { return scheduler_.load(); }

  // Its prompt has tokens, and fits the context with its answer.
  void submit(Request request);
  // Runs one pass, if this rank has a request.
  bool step();
  // Runs up to so many passes, for this rank's requests or for those of ranks that need it. False if it ran out of
  // them.
  bool advance(int passes);
  // Until it does.
  void finish();

 private:
  struct Answering : Sequence {
    Request request;
  };

  bool run_pass();
  void drop_cancelled();
  void extend(std::span<Answering* const> answers, std::span<float> logits);
  static Piece next_piece(Answering& answer, const std::optional<Choice>& choice);

  engine::GeneratorLimits limits_;
  ModelRunner passes_;
  Scheduler scheduler_;
  std::list<Answering> answers_;
};

}  // namespace braid::inference
