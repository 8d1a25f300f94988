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

std::vector<double> sums_by_answer(const Rollout& rollout, const engine::TokenLogProbs& log_probs) {
  std::vector<double> sums(rollout.answers.size());
  for (const int64_t row : rollout.trained) sums[rollout.answer_of(row)] += log_probs.sum(row);
  return sums;
}

// The GRPO loss on one rollout, as TRL computes it. Every token's weight comes from the whole rollout, so the gradients
// of micro-batches and ranks only need to be summed.
class PolicyLoss {
 public:
  PolicyLoss(const GrpoConfig& config, const Rollout& rollout, bool on_policy)
      : config_(config),
        rollout_(rollout),
        on_policy_(on_policy),
        weights_(rollout.answers.size()),
        old_log_prob_sums_(sums_by_answer(rollout, rollout.old_log_probs)) {
    for (const int64_t answer : rollout.counted) tokens_ += length(answer);
    const auto answers = static_cast<double>(rollout.answers.size());
    for (const int64_t answer : rollout.counted) {
      if (config.loss_type == GrpoLossType::dapo) {
        weights_[answer] = 1 / tokens_;
      } else {
        const bool by_own_length = config.loss_type == GrpoLossType::grpo;
        weights_[answer] = 1 / (answers * (by_own_length ? length(answer) : config.rollout.max_completion_length));
      }
    }
    by_sequence_ = config.has_sequence_ratios && !on_policy;
  }

  // `answer_sum` returns the sum of the answer's log-probs. It is called only for sequence-level importance sampling.
  TokenLoss of(Label label, double log_prob, const auto& answer_sum) const {
    const auto [row, index] = label;
    const int64_t answer = rollout_.answer_of(row);
    const double token_ratio = on_policy_ ? 1 : std::exp(log_prob - rollout_.old_log_probs.of(row)[index]);
    const double ratio =
        by_sequence_ ? std::exp((answer_sum() - old_log_prob_sums_[answer]) / length(answer)) : token_ratio;
    const double advantage = rollout_.advantages[answer];
    const double clamped_ratio = std::clamp(ratio, 1 - config_.epsilon_low, 1 + config_.epsilon_high);
    const bool clipped = clamped_ratio * advantage < ratio * advantage;
    const double beta = config_.beta;
    const double ref_log_ratio = beta > 0 ? rollout_.reference_log_probs.of(row)[index] - log_prob : 0;
    const double kl = beta > 0 ? (std::expm1(ref_log_ratio) - ref_log_ratio) * token_ratio : 0;
    const double kl_gradient = beta > 0 ? -ref_log_ratio * token_ratio : 0;
    return {.loss = weights_[answer] * (beta * kl - (clipped ? clamped_ratio : ratio) * advantage),
            .gradient = weights_[answer] * (beta * kl_gradient - (clipped ? 0 : ratio * advantage)),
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
    const std::vector<double> sums = sums_by_answer(rollout_, scores);
    for (const int64_t row : rollout_.trained) {
      const std::span<const float> log_probs = scores.of(row);
      const int64_t answer = rollout_.answer_of(row);
      const std::vector<float>& drawn = rollout_.answers[answer].drawn_log_probs;
      for (int64_t index = 0; index < std::ssize(log_probs); ++index) {
        const TokenLoss token = of({row, index}, log_probs[index], [&] { return sums[answer]; });
        loss += token.loss;
        kl += token.kl;
        ratios += token.ratio;
        if (token.clipped) clipped += by_sequence_ ? 1 / length(answer) : 1;
        if (on_policy_) sampler_gap += std::abs(log_probs[index] - drawn[rollout_.first_token[row] + index]);
      }
      trained_tokens += static_cast<double>(log_probs.size());
    }
    Json metrics = rollout_.metrics;
    if (config_.beta > 0) metrics["kl"] = kl / std::max(tokens_, 1.0);
    metrics["clip_fraction"] = clipped / (by_sequence_ ? static_cast<double>(weights_.size()) : std::max(tokens_, 1.0));
    metrics["ratio"] = trained_tokens > 0 ? ratios / trained_tokens : 1;
    if (on_policy_) metrics["sampler_gap"] = sampler_gap / std::max(trained_tokens, 1.0);
    return {loss, std::move(metrics)};
  }

 private:
  double length(int64_t answer) const { return static_cast<double>(rollout_.answers[answer].tokens.size()); }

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
  StepBatch step_batch{.tokens = rollout_.tokens, .completions = std::exchange(rollout_.examples, {})};
  for (const int64_t answer : rollout_.counted) step_batch.label_tokens += std::ssize(rollout_.answers[answer].tokens);
  step_batch.has_signal =
      std::ranges::any_of(rollout_.counted, [&](int64_t answer) { return rollout_.advantages[answer] != 0; });
  return step_batch;
}

void Grpo::forward_backward(const engine::BackwardOptions& options) {
  const PolicyLoss loss(config_, rollout_, is_first_step_);
  // An episode's sequences may be in different micro-batches, so its sum takes a forward pass of its own.
  const bool needs_sums = config_.has_sequence_ratios && !is_first_step_ && rollout_.rows_per_answer > 1;
  const std::vector<double> sums =
      needs_sums ? sums_by_answer(rollout_, session_.forward(rollout_.rows, rollout_.trained)) : std::vector<double>();
  const auto gradient = [&](const engine::ScoredToken& token) {
    const int64_t row = token.label.sample;
    const auto answer_sum = [&] { return needs_sums ? sums[rollout_.answer_of(row)] : token.row_log_prob(row); };
    return loss.of(token.label, token.log_prob, answer_sum).gradient;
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
