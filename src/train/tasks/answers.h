#pragma once

#include "engine/engine.h"
#include "inference/generate/questions.h"
#include "train/rewards/rewards.h"

namespace braid::train {

// Every rank makes these calls, does a share of the work, and gets all results. If one is told to stop, all throw
// Interrupted; and if a reward fails on one, all throw that.

std::vector<inference::WholeAnswer> answer_all(engine::Engine& engine, const engine::GeneratorLimits& limits,
                                               int64_t count,
                                               const std::function<inference::Request(int64_t index)>& request_for,
                                               const StepInfo& step_info = {});

struct Judgement {
  std::vector<Json> verdicts;  // one for each answer, as Rewards gives them
  Json figures;                // their means and spreads, for a log
};

// The answers are as many for each of the rows, in their order. One row's are graded together.
Judgement judge(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text, const data::Dataset& prompts,
                std::span<const int64_t> rows, std::span<const inference::WholeAnswer> answers,
                const StepInfo& step_info);

}  // namespace braid::train
