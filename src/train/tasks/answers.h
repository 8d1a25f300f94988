#pragma once

#include "engine/engine.h"
#include "inference/generate/questions.h"
#include "train/rewards/rewards.h"

namespace braid::train {

// These functions are collective: each rank does a share of the work and gets all the results. If one rank is told to
// stop, all throw Interrupted. If a reward fails on one rank, all throw RewardFailed.

std::vector<inference::GeneratedText> generate_completions(
    engine::Engine& engine, const engine::GeneratorLimits& limits, int64_t count,
    const std::function<inference::Request(int64_t index)>& request_for, const StepInfo& step_info = {});

struct RewardResults {
  std::vector<Json> rewards;  // one for each completion, as Rewards::grade returns them
  Json metrics;               // means and standard deviations of the rewards, for logging
};

// `answers` has the same number of completions for each of `rows`, in row order. One rank grades all of a row's.
RewardResults compute_rewards(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text,
                              const data::Dataset& prompts, std::span<const int64_t> rows,
                              std::span<const inference::GeneratedText> answers, const StepInfo& step_info);

}  // namespace braid::train
