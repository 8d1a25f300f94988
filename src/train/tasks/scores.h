#pragma once

#include <unordered_map>

#include "engine/engine.h"
#include "model/layers/objective.h"

namespace braid::train {

// The log-prob of each label of some rows.
class Scores {
 public:
  Scores() = default;
  Scores(const data::Dataset& dataset, std::span<const int64_t> rows);

  void record(std::span<const Label> labels, std::span<const float> log_probs);
  // Every rank calls this, and gets what any has recorded.
  void join(comm::Comm& everyone);

  std::span<const float> of(int64_t row) const;
  double sum(int64_t row) const;

  // By their bits, which JSON keeps even for what is not finite.
  Json to_json() const;
  void restore(const Json& saved);

 private:
  std::unordered_map<int64_t, std::pair<int64_t, int64_t>> places_;  // each row's first, and its count
  std::vector<float> values_;
};

enum class Policy { in_training, reference };

// Every rank calls this. The rows are packed as a step would pack them, so the same weights give a step the same bits.
Scores score_rows(engine::Engine& engine, const data::Dataset& dataset, const std::vector<int64_t>& rows,
                  Policy policy = Policy::in_training, const std::function<void(double share_done)>& show = nullptr);

// A loss whose derivative takes a few scalar operations a token, which the host does, in fp64.
class HostObjective final : public nn::Objective {
 public:
  using RowSums = std::unordered_map<int64_t, double>;
  // `sums` has those of the log-probs of the micro-batch's rows, under Scoring::by_sequence.
  using Slope = std::function<double(Label label, double log_prob, const RowSums& sums)>;

  // Records the log-probs that it is asked about in `seen`.
  HostObjective(Slope slope, double loss_scale, Scores& seen)
      : slope_(std::move(slope)), loss_scale_(loss_scale), seen_(seen) {}

  void preview(std::span<const Label> labels, std::span<const float> log_probs) override;
  Tensor coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) override;

 private:
  Slope slope_;
  double loss_scale_;
  Scores& seen_;
  RowSums sums_;
};

}  // namespace braid::train
