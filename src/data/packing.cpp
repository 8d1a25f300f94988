#include "data/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/arithmetic.h"

namespace braid {

namespace {

// Below this, repeating the prefix's keys costs about what sharing it saves.
constexpr int64_t kShortestSharedPrefix = 4;

bool is_label(int32_t label) {
  return label != kNoLabel;
}

// Rows often open alike, with a system prompt. The prefix stops short of any token that predicts a label.
int64_t shared_prefix(const Dataset& dataset, const std::vector<int64_t>& rows) {
  std::span<const int32_t> shared = dataset[rows[0]].tokens;
  for (const int64_t row : rows) {
    const auto next = dataset[row].labels.subspan(1);
    const auto unscored = dataset[row].tokens.first(std::ranges::find_if(next, is_label) - next.begin());
    shared = {shared.begin(), std::ranges::mismatch(shared, unscored).in1};
  }
  return rows.size() > 1 && std::ssize(shared) >= kShortestSharedPrefix ? std::ssize(shared) : 0;
}

Batch batch_of(const Dataset& dataset, const std::vector<int64_t>& rows) {
  Batch batch;
  const int64_t shared = shared_prefix(dataset, rows);
  if (shared > 0) batch.add(dataset[rows[0]].tokens.first(shared), {});
  for (const int64_t row : rows) {
    // No token from the last label on can affect the loss.
    const auto [tokens, labels] = dataset[row];
    const int64_t count = std::find_if(labels.rbegin(), labels.rend(), is_label).base() - labels.begin() - 1 - shared;
    batch.add(tokens.subspan(shared, count), labels.subspan(shared + 1, count),
              {.first_position = shared, .sample = row, .prefix = shared > 0 ? 0 : -1});
  }
  return batch;
}

}  // namespace

std::vector<Batch> pack(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit) {
  const auto length = [&](int64_t row) { return std::ssize(dataset[row].tokens); };
  std::ranges::stable_sort(rows, std::greater(), length);
  int64_t tokens = 0;
  for (const int64_t row : rows) tokens += std::min(length(row), token_limit);

  // Longest row first, into the emptiest of as many micro-batches as there must be at least. Even sizes matter: a
  // small micro-batch reads all the weights for few tokens.
  struct Bin {
    std::vector<int64_t> rows;
    int64_t tokens = 0;
  };
  std::vector<Bin> bins(ceil_div(tokens, token_limit));
  for (const int64_t row : rows) {
    Bin* bin = &*std::ranges::min_element(bins, {}, &Bin::tokens);
    if (bin->tokens > 0 && bin->tokens + length(row) > token_limit) bin = &bins.emplace_back();
    bin->rows.push_back(row);
    bin->tokens += length(row);
  }
  std::vector<Batch> batches(bins.size());
  std::ranges::transform(bins, batches.begin(), [&](const Bin& bin) { return batch_of(dataset, bin.rows); });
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
  batch.add(all_scored, all_scored);
  return batch;
}

}  // namespace braid
