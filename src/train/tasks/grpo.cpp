// Group-relative policy optimisation. Each rollout serves num_iterations steps.

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "config/options.h"
#include "train/tasks/rollout.h"

namespace braid::train {

namespace {

// What the token losses are divided by. The names are those of loss_type.
enum class GrpoLossType { dapo, grpo, dr_grpo };

struct GrpoConfig {
  RolloutConfig rollout;
  int64_t steps_per_rollout = 1;
  GrpoLossType loss_type = GrpoLossType::dapo;
  double beta = 0;
  double epsilon_low = 0;
  double epsilon_high = 0;
  bool has_sequence_ratios = false;  // one importance ratio for each completion, and not for each token
};

struct TokenLoss {
  double loss;      // already multiplied by the token's weight in the step
  double gradient;  // of the loss with respect to the token's log-prob
  double ratio;
  double kl;
  bool clipped;
};

// The GRPO loss on one rollout, as TRL computes it. Every token's weight comes from the whole rollout, so the gradients
// of micro-batches and ranks only need to be summed.
class PolicyLoss {
 public:
  PolicyLoss(const GrpoConfig& config, const Rollout& rollout, bool on_policy)
      : config_(config),
        rollout_(rollout),
        on_policy_(on_policy),
        weights_(rollout.answers.size()),
        old_log_prob_sums_(weights_.size()) {
    for (const int64_t row : rollout.counted) tokens_ += length(row);
    const auto rows = static_cast<double>(rollout.answers.size());
    for (const int64_t row : rollout.trained) {
      if (config.loss_type == GrpoLossType::dapo) {
        weights_[row] = 1 / tokens_;
      } else {
        const bool by_own_length = config.loss_type == GrpoLossType::grpo;
        weights_[row] = 1 / (rows * (by_own_length ? length(row) : config.rollout.max_completion_length));
      }
      old_log_prob_sums_[row] = rollout.old_log_probs.sum(row);
    }
    by_sequence_ = config.has_sequence_ratios && !on_policy;
  }

  // `row_sum` returns the sum of the row's log-probs. It is called only for sequence-level importance sampling.
  TokenLoss of(Label label, double log_prob, const auto& row_sum) const {
    const auto [row, index] = label;
    const double token_ratio = on_policy_ ? 1 : std::exp(log_prob - rollout_.old_log_probs.of(row)[index]);
    const double ratio = by_sequence_ ? std::exp((row_sum() - old_log_prob_sums_[row]) / length(row)) : token_ratio;
    const double advantage = rollout_.advantages[row];
    const double clamped_ratio = std::clamp(ratio, 1 - config_.epsilon_low, 1 + config_.epsilon_high);
    const bool clipped = clamped_ratio * advantage < ratio * advantage;
    const double beta = config_.beta;
    const double ref_log_ratio = beta > 0 ? rollout_.reference_log_probs.of(row)[index] - log_prob : 0;
    const double kl = beta > 0 ? (std::expm1(ref_log_ratio) - ref_log_ratio) * token_ratio : 0;
    const double kl_gradient = beta > 0 ? -ref_log_ratio * token_ratio : 0;
    return {.loss = weights_[row] * (beta * kl - (clipped ? clamped_ratio : ratio) * advantage),
            .gradient = weights_[row] * (beta * kl_gradient - (clipped ? 0 : ratio * advantage)),
            .ratio = ratio,
            .kl = kl,
            .clipped = clipped};
  }

  StepLoss of_step(const engine::TokenLogProbs& scores) const {
    double loss = 0;
    double kl = 0;
    double clipped = 0;
    double ratios = 0;
    double sampler_gap = 0;
    double trained_tokens = 0;
    for (const int64_t row : rollout_.trained) {
      const std::span<const float> log_probs = scores.of(row);
      const double sum = scores.sum(row);
      for (int64_t index = 0; index < std::ssize(log_probs); ++index) {
        const TokenLoss token = of({row, index}, log_probs[index], [&] { return sum; });
        loss += token.loss;
        kl += token.kl;
        ratios += token.ratio;
        if (token.clipped) clipped += by_sequence_ ? 1 / length(row) : 1;
        if (on_policy_) sampler_gap += std::abs(log_probs[index] - rollout_.answers[row].drawn_log_probs[index]);
      }
      trained_tokens += length(row);
    }
    Json metrics = rollout_.metrics;
    if (config_.beta > 0) metrics["kl"] = kl / std::max(tokens_, 1.0);
    metrics["clip_fraction"] = clipped / (by_sequence_ ? static_cast<double>(weights_.size()) : std::max(tokens_, 1.0));
    metrics["ratio"] = trained_tokens > 0 ? ratios / trained_tokens : 1;
    if (on_policy_) metrics["sampler_gap"] = sampler_gap / std::max(trained_tokens, 1.0);
    return {loss, std::move(metrics)};
  }

 private:
  double length(int64_t row) const { return static_cast<double>(rollout_.answers[row].tokens.size()); }

  const GrpoConfig& config_;
  const Rollout& rollout_;
  bool on_policy_;
  bool by_sequence_;
  double tokens_ = 0;
  std::vector<double> weights_;
  std::vector<double> old_log_prob_sums_;
};

class Grpo final : public Task {
 public:
  Grpo(const GrpoConfig& config, const TrainingData& training_data, engine::Session& session)
      : Task(training_data, session), config_(config) {}

  StepBatch step_batch(const StepInfo& step_info) override;
  void forward_backward(const engine::BackwardOptions& options) override;
  StepLoss step_loss() override;
  Json unfinished_work(int64_t steps_done) const override;
  void resume(const Json& unfinished) override;

 private:
  GrpoConfig config_;
  Rollout rollout_;
  engine::TokenLogProbs log_probs_;
  bool is_first_step_ = true;  // whether this is the first step on the current rollout
};

StepBatch Grpo::step_batch(const StepInfo& step_info) {
  // A run that resumes with different data has no saved rollout, so it generates a new one.
  is_first_step_ = step_info.step % config_.steps_per_rollout == 0 || rollout_.prompts.empty();
  if (is_first_step_) {
    rollout_ = Rollout::make(config_.rollout, training_data_, session_,
                             rows_of(step_info.step / config_.steps_per_rollout), step_info);
    log::enter_stage(fmt::format("training step {}", step_info.step + 1));
    if (config_.beta > 0)
      rollout_.reference_log_probs = session_.forward(rollout_.rows, rollout_.trained, engine::Policy::reference);
  }
  StepBatch step_batch{.completions = std::exchange(rollout_.examples, {})};
  for (int64_t row = 0; row < rollout_.rows.size(); ++row) step_batch.tokens += std::ssize(rollout_.rows[row].tokens);
  for (const int64_t row : rollout_.counted) step_batch.label_tokens += std::ssize(rollout_.answers[row].tokens);
  step_batch.has_signal =
      std::ranges::any_of(rollout_.counted, [&](int64_t row) { return rollout_.advantages[row] != 0; });
  return step_batch;
}

void Grpo::forward_backward(const engine::BackwardOptions& options) {
  const PolicyLoss loss(config_, rollout_, is_first_step_);
  const auto gradient = [&](const engine::ScoredToken& token) {
    return loss.of(token.label, token.log_prob, [&] { return token.row_log_prob(token.label.sample); }).gradient;
  };
  log_probs_ = session_.forward_backward(rollout_.rows, rollout_.trained, gradient, options);
  if (is_first_step_) rollout_.old_log_probs = log_probs_;
}

StepLoss Grpo::step_loss() {
  return PolicyLoss(config_, rollout_, is_first_step_).of_step(log_probs_);
}

Json Grpo::unfinished_work(int64_t steps_done) const {
  return steps_done % config_.steps_per_rollout == 0 ? Json() : rollout_.to_json();
}

void Grpo::resume(const Json& unfinished) {
  if (!unfinished.is_null()) rollout_ = Rollout::from_json(config_.rollout, training_data_, unfinished);
}

RewardScale reward_scale_named(std::string_view name) {
  if (name == "group") return RewardScale::group;
  return name == "batch" ? RewardScale::batch : RewardScale::none;
}

GrpoLossType grpo_loss_named(std::string_view name) {
  if (name == "dapo") return GrpoLossType::dapo;
  return name == "grpo" ? GrpoLossType::grpo : GrpoLossType::dr_grpo;
}

}  // namespace

std::unique_ptr<Task> make_grpo(const config::Options& options, const TrainingData& training_data,
                                engine::Session& session) {
  const GrpoConfig config{.rollout = {.group_size = *options.num_generations,
                                      .max_completion_length = *options.max_completion_length,
                                      .temperature = *options.rollout_temperature,
                                      .reward_scale = reward_scale_named(options.scale_rewards),
                                      .masks_truncated = options.mask_truncated_completions,
                                      .has_reference = *options.beta > 0},
                          .steps_per_rollout = *options.num_iterations,
                          .loss_type = grpo_loss_named(options.loss_type),
                          .beta = *options.beta,
                          .epsilon_low = *options.epsilon,
                          .epsilon_high = *options.epsilon_high,
                          .has_sequence_ratios = options.importance_sampling_level == "sequence"};
  return std::make_unique<Grpo>(config, training_data, session);
}

}  // namespace braid::train
