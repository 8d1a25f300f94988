#pragma once

#include <unordered_map>

#include "engine/engine.h"
#include "model/layers/objective.h"

namespace braid::train {

// The log-prob of each label of some rows.
class TokenLogProbs {
 public:
  TokenLogProbs() = default;
  TokenLogProbs(const data::Dataset& dataset, std::span<const int64_t> rows);

  void record(std::span<const Label> labels, std::span<const float> log_probs);
  // Merges what all ranks have recorded. Every rank calls this.
  void all_reduce(comm::Comm& everyone);

  std::span<const float> of(int64_t row) const;
  double sum(int64_t row) const;

  // Values are stored as bit patterns, so that NaN and infinity survive JSON.
  Json to_json() const;
  void restore(const Json& saved);

 private:
  std::unordered_map<int64_t, std::pair<int64_t, int64_t>> ranges_;  // each row's offset and count in values_
  std::vector<float> values_;
};

enum class Policy { in_training, reference };

// Collective. The rows are packed as in a training step, so the same weights give bitwise the same log-probs as it.
TokenLogProbs score_rows(engine::Engine& engine, const data::Dataset& dataset, const std::vector<int64_t>& rows,
                         Policy policy = Policy::in_training,
                         const std::function<void(double share_done)>& show_progress = nullptr);

// A loss whose gradient takes a few scalar operations for each token, which the host does in fp64.
class HostObjective final : public nn::Objective {
 public:
  using RowSums = std::unordered_map<int64_t, double>;
  // Returns the gradient of the loss with respect to one label's log-prob. Under Scoring::by_sequence, `sums` has the
  // summed log-prob of each row in the micro-batch.
  using LogProbGradient = std::function<double(Label label, double log_prob, const RowSums& sums)>;

  // Records every log-prob that it is given in `recorded`.
  HostObjective(LogProbGradient gradient, double loss_scale, TokenLogProbs& recorded)
      : gradient_(std::move(gradient)), loss_scale_(loss_scale), recorded_(recorded) {}

  void preview(std::span<const Label> labels, std::span<const float> log_probs) override;
  Tensor coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) override;

 private:
  LogProbGradient gradient_;
  double loss_scale_;
  TokenLogProbs& recorded_;
  RowSums sums_;
};

}  // namespace braid::train
