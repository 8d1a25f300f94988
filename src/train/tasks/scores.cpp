#include "train/tasks/scores.h"

#include <bit>
#include <numeric>

#include "backend/comm/messages.h"
#include "engine/layout/layout.h"

namespace braid::train {

TokenLogProbs::TokenLogProbs(const data::Dataset& dataset, std::span<const int64_t> rows) {
  int64_t count = 0;
  for (const int64_t row : rows) {
    const int64_t labels = dataset[row].label_count();
    ranges_[row] = {count, labels};
    count += labels;
  }
  values_.resize(count);
}

void TokenLogProbs::record(std::span<const Label> labels, std::span<const float> log_probs) {
  for (size_t i = 0; i < labels.size(); ++i)
    values_[ranges_.at(labels[i].sample).first + labels[i].index] = log_probs[i];
}

void TokenLogProbs::all_reduce(comm::Comm& everyone) {
  comm::sum_in_place(everyone, values_);
}

std::span<const float> TokenLogProbs::of(int64_t row) const {
  const auto [first, count] = ranges_.at(row);
  return std::span(values_).subspan(first, count);
}

double TokenLogProbs::sum(int64_t row) const {
  const std::span<const float> values = of(row);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

Json TokenLogProbs::to_json() const {
  Json bits = Json::array();
  for (const float value : values_) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

void TokenLogProbs::restore(const Json& saved) {
  for (size_t i = 0; i < values_.size(); ++i) values_[i] = std::bit_cast<float>(saved.at(i).get<uint32_t>());
}

TokenLogProbs score_rows(engine::Engine& engine, const data::Dataset& dataset, const std::vector<int64_t>& rows,
                         Policy policy, const std::function<void(double share_done)>& show_progress) {
  const bool on_reference = policy == Policy::reference;
  const TokenShard share = engine.world.comm(Axis::sequence).token_shard();
  // Weights that stay gathered for a whole step are all-gathered once for this many micro-batches.
  const size_t chunk_size = engine::micro_batches_at_once(engine.strategy.mesh);
  const std::vector<Batch> batches = engine.share_of(dataset, rows);
  TokenLogProbs scores(dataset, rows);
  for (size_t first = 0; first < batches.size(); first += chunk_size) {
    if (show_progress) show_progress(static_cast<double>(first) / static_cast<double>(batches.size()));
    const auto chunk = std::span(batches).subspan(first, std::min(chunk_size, batches.size() - first));
    const engine::Program program =
        on_reference ? engine.reference_program(std::ssize(chunk)) : engine.forward_program(std::ssize(chunk));
    const engine::StepOutputs scored = engine.run(program, {.micro_batches = chunk, .on_reference = on_reference});
    for (size_t i = 0; i < scored.outputs.size(); ++i)
      scores.record(chunk[i].labels(share), engine.context.download(scored.outputs[i]));
  }
  scores.all_reduce(engine.world.everyone());
  return scores;
}

void HostObjective::preview(std::span<const Label> labels, std::span<const float> log_probs) {
  sums_.clear();
  for (size_t i = 0; i < labels.size(); ++i) sums_[labels[i].sample] += log_probs[i];
}

Tensor HostObjective::coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) {
  std::vector<float> values = context.download(log_probs);
  recorded_.record(labels, values);
  for (size_t i = 0; i < labels.size(); ++i)
    values[i] = static_cast<float>(loss_scale_ * gradient_(labels[i], values[i], sums_));
  return context.upload(values);
}

}  // namespace braid::train
