#include "engine/session/log_probs.h"

#include <bit>
#include <numeric>

#include "backend/comm/messages.h"
#include "base/error.h"

namespace braid::engine {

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

double ScoredToken::row_log_prob(int64_t row) const {
  if (const auto found = row_sums.find(row); found != row_sums.end()) return found->second;
  if (row_sums.empty()) throw InputError("a loss that reads a row's log-prob needs step.scoring.by_sequence");
  throw InputError("the loss of row {} reads the log-prob of row {}, which is not in its group", label.sample, row);
}

void HostObjective::preview(std::span<const Label> labels, std::span<const float> log_probs) {
  sums_.clear();
  for (size_t i = 0; i < labels.size(); ++i) sums_[labels[i].sample] += log_probs[i];
}

Tensor HostObjective::coefficients(ops::Context& context, std::span<const Label> labels, const Tensor& log_probs) {
  std::vector<float> values = context.download(log_probs);
  recorded_.record(labels, values);
  for (size_t i = 0; i < labels.size(); ++i)
    values[i] = static_cast<float>(loss_scale_ * gradient_({labels[i], values[i], sums_}));
  return context.upload(values);
}

}  // namespace braid::engine
