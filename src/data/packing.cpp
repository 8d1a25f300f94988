#include "data/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/arithmetic.h"

namespace braid {

std::vector<Batch> pack(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit) {
  const auto length = [&](int64_t row) { return std::ssize(dataset[row].tokens); };
  std::ranges::stable_sort(rows, std::greater(), length);
  int64_t tokens = 0;
  for (const int64_t row : rows) tokens += std::min(length(row), token_limit);

  // Longest row first, into the emptiest of as many micro-batches as there must be at least. Even sizes matter: a
  // small micro-batch reads all the weights for few tokens.
  std::vector<Batch> batches(ceil_div(tokens, token_limit));
  for (const int64_t row : rows) {
    Batch* batch = &*std::ranges::min_element(batches, {}, &Batch::rows);
    if (batch->rows() > 0 && batch->rows() + length(row) > token_limit) batch = &batches.emplace_back();
    batch->add(dataset[row].tokens, dataset[row].labels, row);
  }
  return batches;
}

Batch worst_micro_batch(const Dataset& dataset, int64_t batch_size, int64_t token_limit) {
  std::vector<int64_t> lengths(dataset.size());
  for (int64_t row = 0; row < dataset.size(); ++row) lengths[row] = std::ssize(dataset[row].tokens);
  std::ranges::sort(lengths, std::greater());
  const int64_t step_tokens =
      std::accumulate(lengths.begin(), lengths.begin() + std::min(batch_size, dataset.size()), int64_t{0});
  const std::vector<int32_t> all_scored(std::max(lengths[0], std::min(step_tokens, token_limit)));
  Batch batch;
  batch.add(all_scored, all_scored, 0);
  return batch;
}

}  // namespace braid
