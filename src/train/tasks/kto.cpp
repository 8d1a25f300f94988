// Kahneman-Tversky optimisation, on completions that are each labelled as desirable or not.
//
// A completion's log-ratio is its log-prob under the policy, minus that under the reference. The loss pushes it above a
// baseline if the completion is desirable, and below it if not. The baseline estimates the KL divergence from the
// reference: it is the mean log-ratio of the batch's mismatched rows, and has no gradient.
//
// The rows are shuffled once, and every epoch repeats the same batches. The mismatched rows are therefore fixed, and
// all reference log-probs are computed before the first step.

#include <cmath>
#include <numeric>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "config/options.h"
#include "data/packing/mismatch.h"
#include "train/tasks/evaluate.h"
#include "train/tasks/reference.h"
#include "train/tasks/task.h"

namespace braid::train {
namespace {

struct KtoConfig {
  double beta = 0;
  double desirable_weight = 1;
  double undesirable_weight = 1;
};

// A dataset with its batches, and each row's log-probs under the reference model.
struct KtoRows {
  const data::Dataset& dataset;
  std::vector<std::vector<int64_t>> batches{};
  std::vector<double> reference{};
  std::vector<double> mismatched_reference{};

  bool is_desirable(int64_t row) const { return dataset.row(row).feedback.is_desirable; }

  // `mismatched` has the policy's log-prob for each of the batch's mismatched rows.
  double kl_estimate(std::span<const int64_t> batch, std::span<const double> mismatched) const {
    double sum = 0;
    for (size_t i = 0; i < batch.size(); ++i) sum += mismatched[i] - mismatched_reference[batch[i]];
    return std::max(sum / static_cast<double>(batch.size()), 0.0);
  }
};

struct CompletionLoss {
  double loss;
  double gradient;  // of the loss with respect to the completion's log-prob
  double reward;
  double kl;
};

CompletionLoss completion_loss(const KtoConfig& config, const KtoRows& rows, int64_t row, double log_prob, double kl) {
  const bool is_desirable = rows.is_desirable(row);
  const double weight = is_desirable ? config.desirable_weight : config.undesirable_weight;
  const double signed_beta = is_desirable ? config.beta : -config.beta;
  const double log_ratio = log_prob - rows.reference[row];
  const double unweighted = 1 / (1 + std::exp(signed_beta * (log_ratio - kl)));
  return {.loss = weight * unweighted,
          .gradient = -weight * signed_beta * unweighted * (1 - unweighted),
          .reward = config.beta * log_ratio,
          .kl = kl};
}

// Averages the losses and the metrics of a step, or of an evaluation.
class KtoMeans {
 public:
  explicit KtoMeans(const KtoRows& rows) : rows_(rows), by_source_(rows.dataset) {}

  void add(int64_t row, const CompletionLoss& completion) {
    loss_sum_ += completion.loss;
    kl_sum_ += completion.kl;
    by_source_.add(row, {completion.loss, 1});
    RewardSum& side = rows_.is_desirable(row) ? desirable_ : undesirable_;
    side.sum += completion.reward;
    side.count += 1;
  }

  StepLoss result() const {
    const double count = desirable_.count + undesirable_.count;
    StepLoss mean{loss_sum_ / count, {{"kl", kl_sum_ / count}}};
    if (desirable_.count > 0) mean.metrics["chosen_reward"] = desirable_.mean();
    if (undesirable_.count > 0) mean.metrics["rejected_reward"] = undesirable_.mean();
    if (desirable_.count > 0 && undesirable_.count > 0)
      mean.metrics["margin"] = desirable_.mean() - undesirable_.mean();
    by_source_.add_to(mean.metrics);
    return mean;
  }

 private:
  struct RewardSum {
    double sum = 0;
    double count = 0;

    double mean() const { return sum / count; }
  };

  const KtoRows& rows_;
  SourceLosses by_source_;
  double loss_sum_ = 0;
  double kl_sum_ = 0;
  RewardSum desirable_;
  RewardSum undesirable_;
};

// KTO's authors advise that the desirable rows together weigh from 1 to 4/3 times as much as the undesirable ones.
void warn_of_unbalanced_labels(const KtoConfig& config, const data::Dataset& rows) {
  const int64_t desirable = rows.desirable_rows().size();
  const int64_t undesirable = rows.size() - desirable;
  if (desirable == 0 || undesirable == 0) {
    log::warn("every training row is {0}, so {1}_weight has no effect; check the labels",
              desirable == 0 ? "undesirable" : "desirable", desirable == 0 ? "desirable" : "undesirable");
    return;
  }
  const double balanced_weight =
      config.undesirable_weight * static_cast<double>(undesirable) / static_cast<double>(desirable);
  const double ratio = config.desirable_weight / balanced_weight;
  // The bounds allow for a weight that is copied from the message, with its three digits.
  if (desirable == undesirable || (ratio > 0.99 && ratio < 1.345)) return;
  log::warn(
      "{} training rows are desirable and {} are not; a desirable_weight from {:.3g} to {:.3g} would balance them",
      desirable, undesirable, balanced_weight, balanced_weight * 4 / 3);
}

class Kto final : public Task {
 public:
  Kto(const KtoConfig& config, const TrainingData& training_data, engine::Session& session)
      : Task(training_data, session),
        config_(config),
        train_{training_data.train_rows},
        eval_{training_data.eval_rows} {
    const int64_t train_batches = std::min(training_data.total_steps, training_data.steps_per_epoch);
    for (int64_t batch = 0; batch < train_batches; ++batch) train_.batches.push_back(rows_of(batch));
    data::BatchSampler in_order(eval_.dataset.size(), training_data.batch_size, false, RandomKey(0));
    for (int64_t batch = 0; batch < in_order.steps_per_epoch(); ++batch)
      eval_.batches.push_back(in_order.rows_of(batch));
    warn_of_unbalanced_labels(config, train_.dataset);
  }

  Json score_reference(const Json& cached) override {
    Json scored;
    add_reference(train_, "train", "training", cached, scored);
    add_reference(eval_, "eval", "evaluation's", cached, scored);
    return scored;
  }

  StepBatch step_batch(const StepInfo& step_info) override {
    batch_ = train_.batches[step_info.step % training_data_.steps_per_epoch];
    kl_ = train_.kl_estimate(batch_, mismatched_log_probs(train_, batch_));
    return StepBatch::of(train_.dataset, batch_);
  }

  void forward_backward(const engine::BackwardOptions& options) override {
    const auto gradient = [&](const engine::ScoredToken& token) {
      const int64_t row = token.label.sample;
      const CompletionLoss completion = completion_loss(config_, train_, row, token.row_log_prob(row), kl_);
      return completion.gradient / static_cast<double>(batch_.size());
    };
    log_probs_ = session_.forward_backward(train_.dataset, batch_, gradient, options);
  }

  StepLoss step_loss() override {
    KtoMeans means(train_);
    for (const int64_t row : batch_) means.add(row, completion_loss(config_, train_, row, log_probs_.sum(row), kl_));
    return means.result();
  }

  Json evaluate(const StepInfo& step_info) override {
    const std::vector<double> log_probs =
        row_log_probs(session_, eval_.dataset, eval_.batches, "evaluating", step_info.should_stop);
    KtoMeans means(eval_);
    int64_t labels = 0;
    for (const std::vector<int64_t>& batch : eval_.batches) {
      if (comm::on_any_rank(session_.everyone(), step_info.should_stop())) throw Interrupted();
      const double kl = eval_.kl_estimate(batch, mismatched_log_probs(eval_, batch));
      for (const int64_t row : batch) {
        means.add(row, completion_loss(config_, eval_, row, log_probs[row], kl));
        labels += eval_.dataset[row].label_count();
      }
    }
    const StepLoss mean = means.result();
    Json metrics{{"loss", mean.value}, {"label_tokens", labels}};
    metrics.update(mean.metrics);
    return metrics;
  }

 private:
  // Returns the policy's log-prob for each of the batch's mismatched rows. Every rank gets all of them.
  std::vector<double> mismatched_log_probs(const KtoRows& rows, std::span<const int64_t> batch) const {
    const data::Dataset mismatched = data::mismatched_rows(rows.dataset, batch, training_data_.max_length);
    std::vector<int64_t> all(batch.size());
    std::iota(all.begin(), all.end(), 0);
    const engine::TokenLogProbs scores = session_.forward(mismatched, all);
    std::vector<double> sums(all.size());
    for (const int64_t row : all) sums[row] = scores.sum(row);
    return sums;
  }

  // Like mismatched_log_probs, for all batches. The result is indexed by the row that gave the prompt.
  std::vector<double> all_mismatched_log_probs(const KtoRows& rows) const {
    std::vector<double> by_row(rows.dataset.size());
    for (size_t done = 0; done < rows.batches.size(); ++done) {
      const double share_done = static_cast<double>(done) / static_cast<double>(rows.batches.size());
      log::status(fmt::format("scoring the mismatched rows {}", log::bar(share_done, 20)));
      const std::vector<int64_t>& batch = rows.batches[done];
      const std::vector<double> sums = mismatched_log_probs(rows, batch);
      for (size_t i = 0; i < batch.size(); ++i) by_row[batch[i]] = sums[i];
    }
    log::status("");
    return by_row;
  }

  // Fills in the reference log-probs of `rows`, and adds their two entries for reference.json to `scored`.
  void add_reference(KtoRows& rows, const std::string& name, std::string_view whose, const Json& cached,
                     Json& scored) const {
    ReferenceScoring scoring{
        .dataset = rows.dataset,
        .parts = rows.batches,
        .fingerprint = fmt::format("{} {}", rows.dataset.fingerprint(), training_data_.max_length),
        .description = fmt::format("{} rows", whose),
        .score = [&] { return row_log_probs(session_, rows.dataset, rows.batches, "scoring the reference"); }};
    scored[name] = cached_reference(session_.engine(), scoring, cached, name);
    scored[name]["log_probs"].get_to(rows.reference);

    const std::string mismatched_name = name + "_mismatched";
    scoring.description = fmt::format("{} mismatched rows", whose);
    scoring.score = [&] { return all_mismatched_log_probs(rows); };
    scored[mismatched_name] = cached_reference(session_.engine(), scoring, cached, mismatched_name);
    scored[mismatched_name]["log_probs"].get_to(rows.mismatched_reference);
  }

  KtoConfig config_;
  KtoRows train_;
  KtoRows eval_;
  std::vector<int64_t> batch_;  // the current step's rows
  double kl_ = 0;               // and their baseline
  engine::TokenLogProbs log_probs_;
};

}  // namespace

std::unique_ptr<Task> make_kto(const config::Options& options, const TrainingData& training_data,
                               engine::Session& session) {
  const KtoConfig config{.beta = *options.beta,
                         .desirable_weight = *options.desirable_weight,
                         .undesirable_weight = *options.undesirable_weight};
  return std::make_unique<Kto>(config, training_data, session);
}

}  // namespace braid::train
