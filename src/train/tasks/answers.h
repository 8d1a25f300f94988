#pragma once

#include "backend/comm/comm.h"
#include "inference/generate/questions.h"
#include "train/rewards/rewards.h"

namespace braid::train {

struct RewardResults {
  std::vector<Json> rewards;  // one for each completion, as Rewards::grade returns them
  Json metrics;               // means and standard deviations of the rewards, for logging
};

// `answers` has the same number of completions for each of `rows`, in row order. Every rank calls this and gets
// all the results, and one rank grades all of a row's. If a reward fails or is interrupted on one rank, all throw.
RewardResults compute_rewards(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text,
                              const data::Dataset& prompts, std::span<const int64_t> rows,
                              std::span<const inference::GeneratedText> answers, const StepInfo& step_info);

// The same, where each rank has chosen the whole groups that it grades. In rank order, they are those of `rows`.
RewardResults grade_on_all_ranks(Rewards& rewards, comm::Comm& everyone, std::span<const Completion> completions,
                                 const data::Dataset& prompts, std::span<const int64_t> rows,
                                 const StepInfo& step_info);

}  // namespace braid::train
