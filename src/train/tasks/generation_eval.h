#pragma once

#include "engine/session/session.h"
#include "train/tasks/episodes.h"

namespace braid::train {

struct GenerationEvalConfig {
  inference::GenerationParams defaults{};
  Json overrides = Json::object();  // eval_generation_config
  std::optional<int64_t> limit{};   // how many rows to generate for
  bool is_rewarded = false;
};

// Evaluation by generation: the model generates a completion for each of a dataset's first rows.
class GenerationEval {
 public:
  // With a reward, `rows` must be prompts that have kept their other fields. With an agent, which must outlive this,
  // each completion is an episode.
  GenerationEval(const GenerationEvalConfig& config, inference::PromptEncoder prompt_encoder, const data::Dataset& rows,
                 std::set<int32_t> stop_ids = {}, Agent* agent = nullptr);

  engine::GenerationLoad load() const;
  const data::Dataset& prompts() const { return prompts_; }

  struct Generated {
    std::vector<Json> lines;  // one for each row
    Json metrics;
  };
  // Every rank calls this. `rewards` may be null.
  Generated answer(engine::Session& session, const engine::GeneratorLimits& limits, Rewards* rewards,
                   const StepInfo& step_info = {}) const;

 private:
  inference::PromptEncoder prompt_encoder_;
  Agent* agent_;
  inference::GenerationParams rules_;
  std::set<int32_t> stop_ids_;
  std::vector<inference::Question> questions_;
  data::Dataset prompts_;  // the rows of questions_, if there is a reward
};

}  // namespace braid::train
