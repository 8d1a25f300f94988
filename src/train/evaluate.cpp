#include "train/evaluate.h"

#include <cmath>

#include "comm/messages.h"
#include "core/log.h"
#include "data/order.h"
#include "pretrained/layout.h"

namespace braid {
namespace {

// For each rank. Enough to fill micro-batches well.
constexpr int64_t kRowsPackedTogether = 128;

void add_to_rows(const Batch& batch, RowShare share, const std::vector<float>& log_probs, std::vector<double>& sums) {
  const Segment* segment = batch.segments.data();
  auto log_prob = log_probs.begin();
  for (const int64_t row : batch.scored_rows) {
    while (row >= segment->begin + segment->length) ++segment;
    if (share.has(row)) sums[segment->sample] -= *log_prob++;
  }
}

}  // namespace

Json LossSum::to_json() const {
  return {{"loss", mean()}, {"perplexity", std::exp(mean())}, {"label_tokens", labels}};
}

Evaluation evaluate(Engine& engine, const Dataset& dataset) {
  const int ranks = engine.world.size();
  const RowShare share = engine.world.comm(Axis::sequence).row_share();
  // Weights that last a step are gathered once for this many.
  const size_t at_once = micro_batches_at_once(engine.strategy.mesh);
  std::vector<double> sums(dataset.size());
  Order order(dataset.size(), kRowsPackedTogether * ranks, false, RandomKey(0));
  for (int64_t part = 0; part < order.steps_per_epoch(); ++part) {
    const std::vector<int64_t> rows = order.rows_of(part);
    const std::vector<Batch> batches = engine.share_of(dataset, rows);
    for (size_t first = 0; first < batches.size(); first += at_once) {
      const int64_t done = rows[0] + rows.size() * first / batches.size();
      log::status(
          fmt::format("evaluating {} {}/{} rows", log::bar(1.0 * done / dataset.size(), 20), done, dataset.size()));
      const auto some = std::span(batches).subspan(first, std::min(at_once, batches.size() - first));
      const StepOutputs scored = engine.run(engine.forward_program(std::ssize(some)), {.micro_batches = some});
      for (size_t i = 0; i < scored.outputs.size(); ++i)
        add_to_rows(some[i], share, engine.context.download(scored.outputs[i]), sums);
    }
  }
  log::status("");
  Evaluation evaluation;
  for (const double sum : sum_over_ranks(engine.world.everyone(), std::move(sums))) {
    const LossSum& row = evaluation.rows.emplace_back(sum, dataset[std::ssize(evaluation.rows)].label_count());
    evaluation.total.sum += row.sum;
    evaluation.total.labels += row.labels;
  }
  return evaluation;
}

}  // namespace braid
