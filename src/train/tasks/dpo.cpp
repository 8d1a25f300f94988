// Direct preference optimisation. Rows come in pairs, with the chosen one first. The reference log-probs are computed
// before the first step, so no second copy of the weights is ever held.

#include <cmath>
#include <numeric>

#include "config/options.h"
#include "train/tasks/evaluate.h"
#include "train/tasks/reference.h"
#include "train/tasks/task.h"

namespace braid::train {

namespace {

struct DpoConfig {
  double beta = 0;
  bool is_ipo = false;
};

// The loss of one preference pair, as TRL computes it.
struct PairLoss {
  std::array<double, 2> rewards;
  double loss;
  std::array<double, 2> gradients;  // gradient of the loss with respect to the chosen and rejected log-probs
};

struct DpoLoss {
  DpoConfig config;
  const data::Dataset& pairs;
  std::span<const double> reference;

  PairLoss of(int64_t chosen, const auto& log_prob_of) const {
    const double beta = config.beta;
    const auto log_ratio = [&](int side) { return log_prob_of(chosen + side) - reference[chosen + side]; };
    const std::array rewards{beta * log_ratio(0), beta * log_ratio(1)};
    if (config.is_ipo) {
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

class Dpo final : public Task {
 public:
  Dpo(DpoConfig config, const TrainingData& training_data, engine::Session& session)
      : Task(training_data, session), config_(config) {}

  Json score_reference(const Json& cached) override;
  StepBatch step_batch(const StepInfo& step_info) override;
  void forward_backward(const engine::BackwardOptions& options) override;
  StepLoss step_loss() override;
  Json evaluate(const StepInfo& step_info) override;

 private:
  ReferenceScoring scoring_of(const data::Dataset& pairs, std::span<const std::vector<int64_t>> parts,
                              std::string description) const;

  DpoConfig config_;
  // Each row's log-prob under the reference model.
  std::vector<double> train_reference_;
  std::vector<double> eval_reference_;
  std::vector<int64_t> rows_;
  engine::TokenLogProbs log_probs_;
};

Json Dpo::score_reference(const Json& cached) {
  // Rows are batched as in the first epoch, so that each log-ratio starts at exactly 0.
  std::vector<std::vector<int64_t>> steps(std::min(training_data_.total_steps, training_data_.steps_per_epoch));
  for (int64_t step = 0; step < std::ssize(steps); ++step) steps[step] = rows_of(step);
  const std::vector<std::vector<int64_t>> eval_parts =
      split_into_parts(training_data_.eval_rows, session_.everyone().size());
  const ReferenceScoring for_training = scoring_of(training_data_.train_rows, steps, "training pairs");
  const ReferenceScoring for_evaluation = scoring_of(training_data_.eval_rows, eval_parts, "evaluation's pairs");
  Json scored{{"train", cached_reference(session_.engine(), for_training, cached, "train")},
              {"eval", cached_reference(session_.engine(), for_evaluation, cached, "eval")}};
  scored["train"]["log_probs"].get_to(train_reference_);
  scored["eval"]["log_probs"].get_to(eval_reference_);
  return scored;
}

ReferenceScoring Dpo::scoring_of(const data::Dataset& pairs, std::span<const std::vector<int64_t>> parts,
                                 std::string description) const {
  return {.dataset = pairs,
          .parts = parts,
          .fingerprint = pairs.fingerprint(),
          .description = std::move(description),
          .score = [this, &pairs, parts] { return row_log_probs(session_, pairs, parts, "scoring the reference"); }};
}

StepBatch Dpo::step_batch(const StepInfo& step_info) {
  rows_ = rows_of(step_info.step);
  return StepBatch::of(training_data_.train_rows, rows_);
}

void Dpo::forward_backward(const engine::BackwardOptions& options) {
  const DpoLoss loss{config_, training_data_.train_rows, train_reference_};
  // All of a row's labels have the same gradient and are consecutive, so it is computed once for each row.
  const auto gradient = [&, last_row = int64_t{-1}, row_gradient = 0.0](const engine::ScoredToken& token) mutable {
    const int64_t side = token.label.sample % 2;
    if (last_row != token.label.sample) {
      last_row = token.label.sample;
      row_gradient = loss.of(last_row - side, [&](int64_t row) { return token.row_log_prob(row); }).gradients[side];
    }
    return 2 * row_gradient / static_cast<double>(rows_.size());
  };
  log_probs_ = session_.forward_backward(training_data_.train_rows, rows_, gradient, options);
}

StepLoss Dpo::step_loss() {
  const DpoLoss loss{config_, training_data_.train_rows, train_reference_};
  return loss.mean_of(rows_, [&](int64_t row) { return log_probs_.sum(row); });
}

Json Dpo::evaluate(const StepInfo& step_info) {
  const data::Dataset& pairs = training_data_.eval_rows;
  const Evaluation scored = train::evaluate(session_, pairs, step_info.should_stop);
  std::vector<int64_t> rows(pairs.size());
  std::iota(rows.begin(), rows.end(), 0);
  const StepLoss mean =
      DpoLoss{config_, pairs, eval_reference_}.mean_of(rows, [&](int64_t row) { return -scored.rows[row].sum; });
  Json metrics{{"loss", mean.value}, {"label_tokens", scored.total.labels}};
  metrics.update(mean.metrics);
  return metrics;
}

}  // namespace

std::unique_ptr<Task> make_dpo(const config::Options& options, const TrainingData& training_data,
                               engine::Session& session) {
  const DpoConfig config{.beta = *options.beta, .is_ipo = options.loss_type == "ipo"};
  return std::make_unique<Dpo>(config, training_data, session);
}

}  // namespace braid::train
