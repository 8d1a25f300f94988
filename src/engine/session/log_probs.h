#pragma once

#include <functional>
#include <unordered_map>

#include "backend/comm/comm.h"
#include "data/dataset.h"
#include "model/layers/objective.h"

namespace braid::engine {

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

// One label's log-prob, as a loss sees it during backward.
struct ScoredToken {
  using RowSums = std::unordered_map<int64_t, double>;

  Label label;  // its row, and its index among that row's labels
  double log_prob = 0;
  const RowSums& row_sums;

  // Returns the summed log-prob of this token's row, or of the other row of its pair. It needs Scoring::by_sequence.
  double row_log_prob(int64_t row) const;
};

// A loss, given as its gradient with respect to one label's log-prob.
using LogProbGradient = std::function<double(const ScoredToken&)>;

// An objective that calls a LogProbGradient for each token, on the host and in fp64.
class HostObjective final : public nn::Objective {
 public:
  // Records every log-prob that it is given in `recorded`.
  HostObjective(LogProbGradient gradient, double loss_scale, TokenLogProbs& recorded)
      : gradient_(std::move(gradient)), loss_scale_(loss_scale), recorded_(recorded) {}

  void preview(std::span<const Label> labels, std::span<const float> log_probs) override;
  Tensor coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) override;

 private:
  LogProbGradient gradient_;
  double loss_scale_;
  TokenLogProbs& recorded_;
  ScoredToken::RowSums sums_;
};

}  // namespace braid::engine
