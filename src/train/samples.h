#pragma once

#include "generate/limits.h"
#include "generate/questions.h"

namespace braid {

// Evaluation by generation: the first of the evaluation's rows, as the model in training answers them.
class Samples {
 public:
  // Nothing if the options ask for none.
  static std::optional<Samples> asked_for(const Options& options, const Pretrained& pretrained, const Dataset& rows,
                                          std::set<int32_t> stop_ids);

  // A pass never has more tokens than one of the evaluation by loss, so only the cache adds to a plan.
  GeneratorLimits limits(int64_t micro_batch_tokens) const;
  int64_t cache_tokens() const { return limits(1).cache_tokens; }

  // Every rank calls this, and gets an object for each row.
  Json answer(Engine& engine) const;

 private:
  explicit Samples(const Pretrained& pretrained) : speaker_(pretrained) {}

  Speaker speaker_;
  AnswerRules rules_;
  std::set<int32_t> stop_ids_;
  std::vector<Question> questions_;
};

}  // namespace braid
