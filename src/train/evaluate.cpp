#include "train/evaluate.h"

#include <cmath>

#include "core/log.h"
#include "data/order.h"
#include "data/packing.h"
#include "schedule/passes.h"

namespace braid {
namespace {

// Enough to fill micro-batches well.
constexpr int64_t kRowsPackedTogether = 128;

void add_to_rows(const Batch& batch, const std::vector<float>& log_probs, std::vector<LossSum>& rows) {
  const Segment* segment = batch.segments.data();
  for (size_t i = 0; i < log_probs.size(); ++i) {
    while (batch.scored_rows[i] >= segment->begin + segment->length) ++segment;
    rows[segment->sample].sum -= log_probs[i];
    ++rows[segment->sample].labels;
  }
}

}  // namespace

Json LossSum::to_json() const {
  return {{"loss", mean()}, {"perplexity", std::exp(mean())}, {"label_tokens", labels}};
}

Evaluation evaluate(Engine& engine, const Dataset& dataset) {
  const Program program = forward_program(engine.spec());
  Evaluation evaluation{.rows = std::vector<LossSum>(dataset.size())};
  Order order(dataset.size(), kRowsPackedTogether, false, RandomKey(0));
  int64_t done = 0;
  for (int64_t part = 0; part < order.steps_per_epoch(); ++part) {
    for (const Batch& batch : pack(dataset, order.rows_of(part), engine.micro_batch_tokens)) {
      log::status(
          fmt::format("evaluating {} {}/{} rows", log::bar(1.0 * done / dataset.size(), 20), done, dataset.size()));
      add_to_rows(batch, engine.context.download(engine.run(program, {.micro_batches = {&batch, 1}}).output),
                  evaluation.rows);
      done += std::ranges::count_if(batch.segments, [](const Segment& segment) { return segment.sample >= 0; });
    }
  }
  log::status("");
  for (const LossSum& row : evaluation.rows) {
    evaluation.total.sum += row.sum;
    evaluation.total.labels += row.labels;
  }
  return evaluation;
}

}  // namespace braid
