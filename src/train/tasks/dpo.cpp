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

// The loss of one preference pair, as TRL computes it.
struct PairLoss {
  std::array<double, 2> rewards;
  double loss;
  std::array<double, 2> gradients;  // gradient of the loss with respect to the chosen and rejected log-probs
};

struct DpoLoss {
  const config::Options& options;
  const data::Dataset& pairs;
  std::span<const double> reference;

  PairLoss of(int64_t chosen, const auto& log_prob_of) const {
    const double beta = *options.beta;
    const auto log_ratio = [&](int side) { return log_prob_of(chosen + side) - reference[chosen + side]; };
    const std::array rewards{beta * log_ratio(0), beta * log_ratio(1)};
    if (options.loss_type == "ipo") {
      const auto per_token = [&](int side) { return 1.0 / static_cast<double>(pairs[chosen + side].label_count()); };
      const double residual = log_ratio(0) * per_token(0) - log_ratio(1) * per_token(1) - 1 / (2 * beta);
      return {rewards, residual * residual, {2 * residual * per_token(0), -2 * residual * per_token(1)}};
    }
    const double margin = rewards[0] - rewards[1];
    const double gradient = beta / (1 + std::exp(margin));
    return {rewards, std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))), {-gradient, gradient}};
  }

  StepLoss mean_of(std::span<const int64_t> rows, const auto& log_prob_of) const {
    double loss = 0;
    double correct = 0;
    std::array<double, 2> rewards{};
    SourceLosses by_source(pairs);
    for (size_t i = 0; i < rows.size(); i += 2) {
      const PairLoss pair = of(rows[i], log_prob_of);
      loss += pair.loss;
      by_source.add(rows[i], {pair.loss, 1});
      correct += pair.rewards[0] > pair.rewards[1] ? 1 : 0;
      for (const int side : {0, 1}) rewards[side] += pair.rewards[side];
    }
    const double count = static_cast<double>(rows.size()) / 2;
    StepLoss mean{loss / count,
                  {{"accuracy", correct / count},
                   {"margin", (rewards[0] - rewards[1]) / count},
                   {"chosen_reward", rewards[0] / count},
                   {"rejected_reward", rewards[1] / count}}};
    by_source.add_to(mean.metrics);
    return mean;
  }
};

}  // namespace

Json Dpo::score_reference(const Json& cached) {
  // Rows are batched as in the first epoch, so that each log-ratio starts at exactly 0.
  std::vector<std::vector<int64_t>> steps(std::min(training_data_.total_steps(), training_data_.steps_per_epoch()));
  for (int64_t step = 0; step < std::ssize(steps); ++step) steps[step] = rows_of(step);
  const auto earlier = [&](const char* name) { return cached.contains(name) ? cached[name] : Json(); };
  Json scored{
      {"train", reference_of(training_data_.train_rows, steps, earlier("train"))},
      {"eval", reference_of(training_data_.eval_rows, split_into_parts(training_data_.eval_rows, engine_.world.size()),
                            earlier("eval"))}};
  scored["train"]["log_probs"].get_to(train_reference_);
  scored["eval"]["log_probs"].get_to(eval_reference_);
  return scored;
}

Json Dpo::reference_of(const data::Dataset& dataset, std::span<const std::vector<int64_t>> parts, const Json& cached) {
  // The checksum covers the log-probs and their inputs, so one comparison detects both corruption and changed rows.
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
  rows_ = rows_of(step_info.step);
  return step_batch_on(training_data_.train_rows, rows_);
}

StepLoss Dpo::train_on_batch(double loss_scale, const std::function<void(nn::Objective&)>& run) {
  const DpoLoss dpo_loss{options_, training_data_.train_rows, train_reference_};
  TokenLogProbs recorded(training_data_.train_rows, rows_);
  // All of a row's labels have the same gradient and are consecutive, so it is computed once for each row.
  const auto gradient = [&, last_row = int64_t{-1}, row_gradient = 0.0](Label label, double /*log_prob*/,
                                                                        const HostObjective::RowSums& sums) mutable {
    const int64_t side = label.sample % 2;
    if (last_row != label.sample) {
      last_row = label.sample;
      row_gradient = dpo_loss.of(label.sample - side, [&](int64_t row) { return sums.at(row); }).gradients[side];
    }
    return 2 * row_gradient / static_cast<double>(rows_.size());
  };
  HostObjective objective(gradient, loss_scale, recorded);
  run(objective);
  recorded.all_reduce(engine_.world.everyone());
  return dpo_loss.mean_of(rows_, [&](int64_t row) { return recorded.sum(row); });
}

Json Dpo::evaluate(const StepInfo& step_info) {
  const data::Dataset& pairs = training_data_.eval_rows;
  const Evaluation scored = train::evaluate(engine_, pairs, step_info.should_stop);
  std::vector<int64_t> rows(pairs.size());
  std::iota(rows.begin(), rows.end(), 0);
  const StepLoss mean =
      DpoLoss{options_, pairs, eval_reference_}.mean_of(rows, [&](int64_t row) { return -scored.rows[row].sum; });
  Json metrics{{"loss", mean.value}, {"label_tokens", scored.total.labels}};
  metrics.update(mean.metrics);
  return metrics;
}

}  // namespace braid::train
