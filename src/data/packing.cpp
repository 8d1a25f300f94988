#include "data/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_map>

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
  if (rows.empty()) return batch;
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

struct Bin {
  std::vector<int64_t> rows;
  int64_t tokens = 0;
  int64_t cost = 0;
};

// Costliest row first, into the cheapest bin that has room, of as few as there must be. Even sizes matter: a small
// micro-batch reads all the weights for few tokens.
std::vector<Bin> fill_bins(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit,
                           const Sharing& sharing) {
  const auto length = [&](int64_t row) { return std::ssize(dataset[row].tokens); };
  std::unordered_map<int64_t, int64_t> cost;
  int64_t tokens = 0;
  for (const int64_t row : rows) {
    cost[row] = sharing.cost.of(dataset[row]);
    tokens += std::min(length(row), token_limit);
  }
  std::ranges::stable_sort(rows, std::greater(), [&](int64_t row) { return cost[row]; });

  std::vector<Bin> bins(
      std::max(round_up(ceil_div(tokens, token_limit), sharing.ranks), sharing.least_bins(std::ssize(rows))));
  for (const int64_t row : rows) {
    const auto is_full = [&](const Bin& bin) { return bin.tokens > 0 && bin.tokens + length(row) > token_limit; };
    if (std::ranges::all_of(bins, is_full)) bins.resize(bins.size() + sharing.ranks);
    Bin& bin = *std::ranges::min_element(bins, {}, [&](const Bin& one) { return std::pair(is_full(one), one.cost); });
    bin.rows.push_back(row);
    bin.tokens += length(row);
    bin.cost += cost[row];
  }
  return bins;
}

}  // namespace

int64_t RowCost::of(const Sample& sample) const {
  const int64_t tokens = std::ssize(sample.tokens);
  return token * tokens + label * sample.label_count() + pair * (tokens * (tokens + 1) / 2);
}

int64_t Sharing::least_bins(int64_t rows) const {
  return std::min<int64_t>(rounds, ceil_div(rows, ranks)) * ranks;
}

std::vector<Batch> pack(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit,
                        const Sharing& sharing) {
  std::vector<Bin> bins = fill_bins(dataset, std::move(rows), token_limit, sharing);
  // Sharded ranks wait for each other at every unit, so bins of like cost run together. The costliest of each round
  // goes to the rank that has had least.
  std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
  std::vector<std::pair<int64_t, int>> loads(sharing.ranks);
  for (int rank = 0; rank < sharing.ranks; ++rank) loads[rank].second = rank;
  std::vector<Batch> batches;
  for (auto bin = bins.begin(); bin != bins.end(); std::ranges::sort(loads)) {
    for (auto& [load, rank] : loads) {
      if (rank == sharing.rank) batches.push_back(batch_of(dataset, bin->rows));
      load += bin++->cost;
    }
  }
  return batches;
}

RowProfile::RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost) : longest(dataset.size()) {
  std::vector<int64_t> costs(dataset.size());
  for (int64_t row = 0; row < dataset.size(); ++row) {
    mean_tokens += longest[row] = std::ssize(dataset[row].tokens);
    mean_labels += dataset[row].label_count();
    costs[row] = cost.of(dataset[row]);
  }
  mean_tokens = ceil_div(mean_tokens, dataset.size());
  mean_labels = ceil_div(mean_labels, dataset.size());
  std::ranges::sort(longest, std::greater());
  std::ranges::sort(costs, std::greater());
  shortest = longest.back();
  longest.resize(std::min(batch_size, dataset.size()));
  most_cost = std::accumulate(costs.begin(), costs.begin() + rows(), 0.0) / cost.token;
}

RowProfile::RowProfile(int64_t length, int64_t batch_size, RowCost cost)
    : longest(batch_size, length), shortest(length), mean_tokens(length), mean_labels(length - 1) {
  most_cost =
      1.0 * batch_size * (length * (1.0 * cost.token + cost.label + cost.pair * (length + 1) / 2.0)) / cost.token;
}

Batch BatchShape::batch() const {
  const std::vector<int32_t> ids(tokens);
  Batch made;
  for (int64_t rows_left = rows; rows_left > 0; --rows_left) {
    const int64_t length = rows_left == rows ? longest : (tokens - made.rows()) / rows_left;
    made.add(std::span(ids).first(length), std::span(ids).first(ceil_div(length * labels, tokens)));
  }
  return made;
}

BatchShape worst_micro_batch(const RowProfile& profile, int64_t token_limit, const Sharing& sharing) {
  const std::vector<int64_t>& lengths = profile.longest;
  // No micro-batch gets a second row before every one has one.
  const int64_t bins = sharing.least_bins(profile.rows());
  const int64_t most_rows =
      std::clamp<int64_t>(token_limit / profile.shortest, 1, std::max<int64_t>(1, profile.rows() - (bins - 1)));
  const int64_t most_tokens = std::accumulate(lengths.begin(), lengths.begin() + most_rows, int64_t{0});
  // And a row joins the cheapest, which costs no more than the mean.
  const int64_t balanced = static_cast<int64_t>(profile.most_cost / bins) + lengths[0];
  const int64_t tokens = std::max(lengths[0], std::min({most_tokens, balanced, token_limit}));
  // A GPU's attention takes workspace for each row, and for the longest.
  const int64_t rows = std::min(most_rows, tokens);
  return {rows, tokens, std::min(lengths[0], tokens - (rows - 1)), tokens};
}

BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows) {
  return {rows, rows * profile.mean_tokens, profile.mean_tokens, rows * profile.mean_labels};
}

}  // namespace braid
