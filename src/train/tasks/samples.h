#pragma once

#include "inference/generate/questions.h"
#include "train/tasks/answers.h"

namespace braid {

// Evaluation by generation: the first of some rows, as a model answers them.
class Samples {
 public:
  static bool are_asked_for(const Options& options);

  // With a reward, the rows are prompts that have their fields.
  Samples(const Options& options, PromptEncoder prompt_encoder, const Dataset& rows, std::set<int32_t> stop_ids = {});

  GenerationLoad load() const;
  const Dataset& prompts() const { return prompts_; }

  struct Answered {
    std::vector<Json> lines;  // one for each row
    Json figures;
  };
  // Every rank calls this. `rewards` may be null.
  Answered answer(Engine& engine, const GeneratorLimits& limits, Rewards* rewards, const StepInfo& step_info = {}) const;

 private:
  PromptEncoder prompt_encoder_;
  AnswerRules rules_;
  std::set<int32_t> stop_ids_;
  std::vector<Question> questions_;
  Dataset prompts_;  // the same, if there is a reward
};

}  // namespace braid
