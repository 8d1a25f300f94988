#include "train/tasks/dpo.h"

#include <chrono>
#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "base/log.h"
#include "train/tasks/evaluate.h"
#include "train/tasks/scores.h"

namespace braid::train {

namespace {

// One pair, as TRL has it.
struct PairLoss {
  std::array<double, 2> rewards;
  double loss;
  std::array<double, 2> slopes;  // by each side's log-prob
};

struct PairJudge {
  const config::Options& options;
  const data::Dataset& pairs;
  std::span<const double> reference;

  PairLoss of(int64_t chosen, const auto& log_prob_of) const {
    const double beta = *options.beta;
    const auto gain = [&](int side) { return log_prob_of(chosen + side) - reference[chosen + side]; };
    const std::array rewards{beta * gain(0), beta * gain(1)};
    if (options.loss_type == "ipo") {
      const auto per_token = [&](int side) { return 1.0 / static_cast<double>(pairs[chosen + side].label_count()); };
      const double miss = gain(0) * per_token(0) - gain(1) * per_token(1) - 1 / (2 * beta);
      return {rewards, miss * miss, {2 * miss * per_token(0), -2 * miss * per_token(1)}};
    }
    const double margin = rewards[0] - rewards[1];
    const double slope = beta / (1 + std::exp(margin));
    return {rewards, std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))), {-slope, slope}};
  }

  StepLoss mean_of(std::span<const int64_t> rows, const auto& log_prob_of) const {
    double loss = 0;
    double right = 0;
    std::array<double, 2> rewards{};
    SourceLosses by_source(pairs);
    for (size_t i = 0; i < rows.size(); i += 2) {
      const PairLoss pair = of(rows[i], log_prob_of);
      loss += pair.loss;
      by_source.add(rows[i], {pair.loss, 1});
      right += pair.rewards[0] > pair.rewards[1] ? 1 : 0;
      for (const int side : {0, 1}) rewards[side] += pair.rewards[side];
    }
    const double count = static_cast<double>(rows.size()) / 2;
    StepLoss mean{loss / count,
                  {{"accuracy", right / count},
                   {"margin", (rewards[0] - rewards[1]) / count},
                   {"chosen_reward", rewards[0] / count},
                   {"rejected_reward", rewards[1] / count}}};
    by_source.add_to(mean.figures);
    return mean;
  }
};

}  // namespace

Json Dpo::score_reference(const Json& cached) {
  // As the first epoch will take them, so that each gain starts at exactly 0.
  std::vector<std::vector<int64_t>> steps(std::min(training_data_.total_steps(), training_data_.steps_per_epoch()));
  for (int64_t step = 0; step < std::ssize(steps); ++step) steps[step] = rows_of(step);
  const auto earlier = [&](const char* name) { return cached.contains(name) ? cached[name] : Json(); };
  Json scored{{"train", reference_of(training_data_.train_rows, steps, earlier("train"))},
              {"eval", reference_of(training_data_.eval_rows, in_parts(training_data_.eval_rows, engine_.world.size()),
                                    earlier("eval"))}};
  scored["train"]["log_probs"].get_to(train_reference_);
  scored["eval"]["log_probs"].get_to(eval_reference_);
  return scored;
}

Json Dpo::reference_of(const data::Dataset& dataset, std::span<const std::vector<int64_t>> parts, const Json& cached) {
  // Of the scores together with what they are of, so one comparison finds both damage and other rows.
  const auto checksum = [&](const Json& log_probs) {
    Hash hash;
    hash.add(dataset.fingerprint()).add(name_of(engine_.strategy.precision)).add(to_line(log_probs));
    for (const std::vector<int64_t>& rows : parts) hash.add_numbers(std::span(rows));
    return hash.hex();
  };
  if (cached.contains("log_probs") && cached.value("checksum", Json()) == checksum(cached["log_probs"])) return cached;
  const auto start = std::chrono::steady_clock::now();
  const std::vector<double> log_probs = row_log_probs(engine_, dataset, parts, "scoring the reference");
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (const auto bad = std::ranges::find_if_not(log_probs, [](double sum) { return std::isfinite(sum); });
      bad != log_probs.end())
    throw RunError("{}: {}", dataset.origin(bad - log_probs.begin()), inference::kNotFinite);
  if (!parts.empty())
    log::note("Scored the {} pairs on the starting weights in {}.",
              &dataset == &training_data_.eval_rows ? "evaluation's" : "training", log::duration(seconds));
  return {{"seconds", seconds}, {"checksum", checksum(log_probs)}, {"log_probs", log_probs}};
}

StepBatch Dpo::step_batch(const StepInfo& step_info) {
  return step_batch_on(training_data_.train_rows, rows_ = rows_of(step_info.step));
}

StepLoss Dpo::learn(double loss_scale, const std::function<void(nn::Objective&)>& run) {
  const PairJudge judge{options_, training_data_.train_rows, train_reference_};
  Scores seen(training_data_.train_rows, rows_);
  // The same for all of a row's labels, which come in a run.
  const auto slope = [&, last_row = int64_t{-1}, last = 0.0](Label label, double /*log_prob*/,
                                                             const HostObjective::RowSums& sums) mutable {
    const int64_t side = label.sample % 2;
    if (std::exchange(last_row, label.sample) != label.sample)
      last = judge.of(label.sample - side, [&](int64_t row) { return sums.at(row); }).slopes[side];
    return 2 * last / static_cast<double>(rows_.size());
  };
  HostObjective objective(slope, loss_scale, seen);
  run(objective);
  seen.join(engine_.world.everyone());
  return judge.mean_of(rows_, [&](int64_t row) { return seen.sum(row); });
}

Json Dpo::evaluate(const StepInfo& step_info) {
  const data::Dataset& pairs = training_data_.eval_rows;
  const Evaluation scored = train::evaluate(engine_, pairs, step_info.told_to_stop);
  std::vector<int64_t> rows(pairs.size());
  std::iota(rows.begin(), rows.end(), 0);
  const StepLoss mean =
      PairJudge{options_, pairs, eval_reference_}.mean_of(rows, [&](int64_t row) { return -scored.rows[row].sum; });
  Json figures{{"loss", mean.value}, {"label_tokens", scored.total.labels}};
  figures.update(mean.figures);
  return figures;
}

}  // namespace braid::train
