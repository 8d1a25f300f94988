#include "train/tasks/scores.h"

#include <bit>
#include <numeric>

#include "backend/comm/messages.h"
#include "engine/layout/layout.h"

namespace braid::train {

Scores::Scores(const data::Dataset& dataset, std::span<const int64_t> rows) {
  int64_t count = 0;
  for (const int64_t row : rows) count += (places_[row] = {count, dataset[row].label_count()}).second;
  values_.resize(count);
}

void Scores::record(std::span<const Label> labels, std::span<const float> log_probs) {
  for (size_t i = 0; i < labels.size(); ++i)
    values_[places_.at(labels[i].sample).first + labels[i].index] = log_probs[i];
}

void Scores::join(comm::Comm& everyone) {
  comm::sum_in_place(everyone, values_);
}

std::span<const float> Scores::of(int64_t row) const {
  const auto [first, count] = places_.at(row);
  return std::span(values_).subspan(first, count);
}

double Scores::sum(int64_t row) const {
  const std::span<const float> values = of(row);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

Json Scores::to_json() const {
  Json bits = Json::array();
  for (const float value : values_) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

void Scores::restore(const Json& saved) {
  for (size_t i = 0; i < values_.size(); ++i) values_[i] = std::bit_cast<float>(saved.at(i).get<uint32_t>());
}

Scores score_rows(engine::Engine& engine, const data::Dataset& dataset, const std::vector<int64_t>& rows, Policy policy,
                  const std::function<void(double share_done)>& show) {
  const bool on_reference = policy == Policy::reference;
  const RowShare share = engine.world.comm(Axis::sequence).row_share();
  // Weights that last a step are gathered once for this many.
  const size_t at_once = engine::micro_batches_at_once(engine.strategy.mesh);
  const std::vector<Batch> batches = engine.share_of(dataset, rows);
  Scores scores(dataset, rows);
  for (size_t first = 0; first < batches.size(); first += at_once) {
    if (show) show(static_cast<double>(first) / static_cast<double>(batches.size()));
    const auto some = std::span(batches).subspan(first, std::min(at_once, batches.size() - first));
    const engine::Program program =
        on_reference ? engine.reference_program(std::ssize(some)) : engine.forward_program(std::ssize(some));
    const engine::StepOutputs scored = engine.run(program, {.micro_batches = some, .on_reference = on_reference});
    for (size_t i = 0; i < scored.outputs.size(); ++i)
      scores.record(some[i].labels(share), engine.context.download(scored.outputs[i]));
  }
  scores.join(engine.world.everyone());
  return scores;
}

void HostObjective::preview(std::span<const Label> labels, std::span<const float> log_probs) {
  sums_.clear();
  for (size_t i = 0; i < labels.size(); ++i) sums_[labels[i].sample] += log_probs[i];
}

Tensor HostObjective::coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) {
  std::vector<float> values = context.download(log_probs);
  seen_.record(labels, values);
  for (size_t i = 0; i < labels.size(); ++i)
    values[i] = static_cast<float>(loss_scale_ * slope_(labels[i], values[i], sums_));
  return context.upload(values);
}

}  // namespace braid::train
