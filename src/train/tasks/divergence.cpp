#include "train/tasks/divergence.h"

#include <numeric>

#include <ATen/ops/tensor.h>

#include "base/log.h"
#include "inference/generate/model_runner.h"

namespace braid::train {
namespace {

// A row goes through the KV cache in passes of this many tokens, so that only their logits are held.
constexpr int64_t kComparedTokens = 256;

Batch slice_of_row(const data::Sample& row, int64_t first) {
  const int64_t inputs = std::ssize(row.tokens) - 1;
  const int64_t count = std::min(kComparedTokens, inputs - first);
  Segment segment{.first_position = first,
                  .sequence_length = inputs,
                  .pages = std::vector<int32_t>(ceil_div(first + count, kPageTokens)),
                  .state_from = first > 0 ? 0 : -1,
                  .state_to = 0};
  std::iota(segment.pages.begin(), segment.pages.end(), kScratchPage + 1);
  Batch batch;
  batch.add(row.tokens.subspan(first, count), row.labels.subspan(first + 1, count), segment);
  return batch;
}

Tensor all_log_probs(inference::ModelRunner& runner, Batch batch) {
  batch.targets.clear();
  batch.target_labels.clear();
  return runner.run({batch})->front().log_softmax(1, at::kFloat);
}

}  // namespace

Divergence divergence(engine::Engine& before, engine::Engine& after, const data::Dataset& dataset) {
  int64_t longest = 1;
  for (int64_t row = 0; row < dataset.size(); ++row) longest = std::max(longest, std::ssize(dataset[row].tokens));
  const engine::GeneratorLimits limits{.pass_tokens = kComparedTokens, .context = longest, .cache_tokens = longest};
  inference::ModelRunner first_runner(before, limits);
  inference::ModelRunner second_runner(after, limits);
  Divergence sums;
  for (int64_t row = 0; row < dataset.size(); ++row) {
    log::status(fmt::format("comparing {} {}/{} rows", log::bar(1.0 * row / dataset.size(), 20), row, dataset.size()));
    for (int64_t first = 0; first + 1 < std::ssize(dataset[row].tokens); first += kComparedTokens) {
      const Batch batch = slice_of_row(dataset[row], first);
      const Tensor old = all_log_probs(first_runner, batch);
      const Tensor now = all_log_probs(second_runner, batch);
      const Tensor targets = at::tensor(batch.targets, at::kLong).to(old.device()).unsqueeze(1);
      const auto total = [](const Tensor& values) { return values.sum(at::kDouble).item<double>(); };
      sums.loss_before -= total(old.gather(1, targets));
      sums.loss_after -= total(now.gather(1, targets));
      sums.kl += total(old.sub(now).mul_(old.exp()));
      sums.same_top_token += total(old.argmax(1).eq(now.argmax(1)));
      sums.labels += targets.size(0);
    }
  }
  log::status("");
  for (double* sum : {&sums.loss_before, &sums.loss_after, &sums.kl, &sums.same_top_token})
    *sum /= static_cast<double>(sums.labels);
  return sums;
}

}  // namespace braid::train
