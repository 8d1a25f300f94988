#include "data/packing/row_profile.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "data/packing/prefix_tree.h"

namespace braid::data {
namespace {

PrefixTree::Load load_of(const Dataset& dataset, std::span<const int64_t> rows, RowCost cost) {
  const PrefixTree tree(dataset, rows, cost);
  return tree.load_of(tree.places_of(rows));
}

// Returns the mean number of tokens that a row or pair shares with the others of its step.
int64_t mean_shared_tokens(const Dataset& dataset, std::span<const std::vector<int64_t>> steps, RowCost cost) {
  const int64_t size = dataset.grouping().size;
  int64_t saved = 0;
  int64_t sharers = 0;
  for (const std::span<const int64_t> rows : steps) {
    for (size_t first = 0; first < rows.size(); first += size)
      saved += load_of(dataset, rows.subspan(first, size), cost).tokens;
    saved -= load_of(dataset, rows, cost).tokens;
    sharers += std::ssize(rows) / size - 1;
  }
  return sharers > 0 ? std::max<int64_t>(saved, 0) / sharers : 0;
}

// A pair counts as one row here, and a chat counts once for each of its sequences.
int64_t most_rows_in_step(const Dataset& dataset, int64_t batch_size) {
  const int64_t groups = std::min(batch_size, dataset.groups());
  if (dataset.groups() * dataset.grouping().size == dataset.size()) return groups;
  std::vector<int64_t> sizes(dataset.groups());
  for (int64_t group = 0; group < dataset.groups(); ++group) sizes[group] = std::ssize(dataset.rows_of({&group, 1}));
  std::ranges::sort(sizes, std::greater());
  return std::accumulate(sizes.begin(), sizes.begin() + groups, int64_t{0});
}

}  // namespace

RowProfile::RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost)
    : longest(dataset.size() / dataset.grouping().size),
      rows_per_prompt(dataset.grouping().size),
      longest_forked_sequence(cost.longest_forked_sequence) {
  const int64_t count = std::ssize(longest);
  std::vector<int64_t> costs(count);
  for (int64_t index = 0; index < count; ++index) {
    std::vector<int64_t> together(rows_per_prompt);
    std::iota(together.begin(), together.end(), index * rows_per_prompt);
    const PrefixTree::Load load = load_of(dataset, together, cost);
    longest[index] = load.size();
    mean_tokens += load.size();
    for (const int64_t row : together) mean_unshared_tokens += std::ssize(dataset[row].tokens);
    mean_labels += load.labels;
    costs[index] = load.cost;
  }
  mean_tokens = ceil_div(mean_tokens, count);
  mean_unshared_tokens = ceil_div(mean_unshared_tokens, count);
  mean_labels = ceil_div(mean_labels, count);
  std::ranges::sort(longest, std::greater());
  std::ranges::sort(costs, std::greater());
  shortest = longest.back();
  longest.resize(most_rows_in_step(dataset, batch_size));
  most_cost = std::accumulate(costs.begin(), costs.begin() + rows(), 0.0) / cost.token;
}

RowProfile::RowProfile(int64_t length, int64_t batch_size, RowCost cost)
    : longest(batch_size, length),
      shortest(length),
      mean_tokens(length),
      mean_unshared_tokens(length),
      mean_labels(length - 1),
      longest_forked_sequence(cost.longest_forked_sequence) {
  most_cost =
      1.0 * batch_size * (length * (1.0 * cost.token + cost.label + cost.pair * (length + 1) / 2.0)) / cost.token;
}

// The choice ignores the model's limits, so that it is the same for every profile of one job.
void RowProfile::measure_sharing(const Dataset& dataset, std::span<const std::vector<int64_t>> steps, RowCost cost) {
  pools_rows = 16 * mean_shared_tokens(dataset, steps, {}) >= mean_unshared_tokens;
  shared_tokens = pools_rows ? std::min(mean_shared_tokens(dataset, steps, cost), mean_tokens - 1) : 0;
}

int64_t RowProfile::rows_within(int64_t token_limit) const {
  if (token_limit <= mean_tokens) return 1;
  const int64_t own_tokens = std::max(mean_tokens - shared_tokens, mean_labels);
  return std::max<int64_t>(1, (token_limit - (mean_tokens - own_tokens)) / own_tokens);
}

RowProfile RowProfile::with_completions(int64_t count, int64_t length) const {
  RowProfile rollout = *this;
  rollout.longest.clear();
  for (const int64_t prompt : longest) rollout.longest.insert(rollout.longest.end(), count, prompt + length);
  rollout.shortest = 1;
  // Load balancing gives no bound here, since a group's rows are packed many at a time.
  rollout.most_cost = 0x1p60;
  rollout.mean_tokens = ceil_div(mean_tokens, count) + length;
  rollout.mean_unshared_tokens = mean_tokens + length;
  rollout.shared_tokens = shared_tokens / count;
  rollout.mean_labels = length;
  rollout.rows_per_prompt = count;
  if (rollout.longest[0] > longest_forked_sequence) return rollout;
  // Each completion repeats the prompt's last token, or the whole prompt if that is too short to share.
  rollout.most_tokens =
      std::accumulate(longest.begin(), longest.end(), int64_t{0}) + rollout.rows() * (length + kFewestSavedTokens);
  return rollout;
}

Batch BatchShape::batch() const {
  const std::vector<int32_t> ids(tokens);
  Batch made;
  for (int64_t rows_left = rows; rows_left > 0; --rows_left) {
    const int64_t length = rows_left == rows ? longest : (tokens - made.rows()) / rows_left;
    made.add(std::span(ids).first(length), std::span(ids).first(ceil_div(length * labels, tokens)));
  }
  for (int64_t repeated = 0; repeated < repeated_keys; repeated += longest)
    made.add(std::span(ids).first(1), {}, {.first_position = longest, .prefix = 0});
  return made;
}

BatchShape worst_micro_batch(const RowProfile& profile, int64_t token_limit, const PackingOptions& sharing) {
  const std::vector<int64_t>& lengths = profile.longest;
  // No micro-batch gets a second row before every one has one.
  const int64_t bins = sharing.min_micro_batches(profile.rows());
  const int64_t fitting = sharing.pools_rows ? token_limit : token_limit / profile.shortest;
  const int64_t most_rows = std::clamp<int64_t>(fitting, 1, std::max<int64_t>(1, profile.rows() - (bins - 1)));
  const int64_t most_tokens = std::accumulate(lengths.begin(), lengths.begin() + most_rows, int64_t{0});
  // A row that is not pooled joins the cheapest micro-batch, which costs no more than the mean.
  const int64_t balanced =
      sharing.pools_rows ? token_limit : static_cast<int64_t>(profile.most_cost / bins) + lengths[0];
  const int64_t tokens = std::max(lengths[0], std::min({most_tokens, balanced, token_limit, profile.most_tokens}));
  // A GPU's attention takes workspace for each segment, and for the longest.
  const bool shares =
      profile.longest_forked_sequence > 0 && (profile.rows_per_prompt > 1 || (sharing.pools_rows && most_rows > 1));
  const int64_t rows = shares ? std::min(most_rows * (profile.rows_per_prompt > 1 ? 3 : 2), ceil_div(tokens, 2))
                              : std::min(most_rows, tokens);
  const int64_t longest = std::min(lengths[0], tokens - (rows - 1));
  // More repeated keys than this would only make more attention calls of the same size.
  return {.rows = rows,
          .tokens = tokens,
          .longest = longest,
          .labels = tokens,
          .repeated_keys = shares ? tokens + longest : 0};
}

BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows) {
  const int64_t tokens = rows * profile.mean_tokens - (rows - 1) * profile.shared_tokens;
  return {.rows = rows,
          .tokens = tokens,
          .longest = profile.mean_tokens,
          .labels = std::min(tokens, rows * profile.mean_labels)};
}

}  // namespace braid::data
