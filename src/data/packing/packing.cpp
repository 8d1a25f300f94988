#include "data/packing/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"

namespace braid::data {

namespace {

// Below this, repeating the prefix's keys costs about what sharing it saves.
constexpr int64_t kShortestSharedPrefix = 4;

bool is_label(int32_t label) {
  return label != kNoLabel;
}

// Returns the length of the prefix that the rows share, such as a system prompt, or 0 if it is not worth sharing. The
// prefix stops short of any token that predicts a label.
int64_t shared_prefix(const Dataset& dataset, const std::vector<int64_t>& rows, RowCost cost) {
  std::span<const int32_t> shared = dataset[rows[0]].tokens;
  for (const int64_t row : rows) {
    if (std::ssize(dataset[row].tokens) > cost.longest_forked_sequence) return 0;
    const auto next = dataset[row].labels.subspan(1);
    const auto unscored = dataset[row].tokens.first(std::ranges::find_if(next, is_label) - next.begin());
    shared = {shared.begin(), std::ranges::mismatch(shared, unscored).in1};
  }
  return rows.size() > 1 && std::ssize(shared) >= kShortestSharedPrefix ? std::ssize(shared) : 0;
}

void add_with_one_prefix(Batch& batch, const Dataset& dataset, const std::vector<int64_t>& rows,
                         const PackingOptions& sharing) {
  const int64_t shared = sharing.shares_prefixes ? shared_prefix(dataset, rows, sharing.cost) : 0;
  const int64_t prefix = shared > 0 ? std::ssize(batch.segments) : -1;
  if (shared > 0) batch.add(dataset[rows[0]].tokens.first(shared), {});
  for (const int64_t row : rows) {
    // No token from the last label on can affect the loss.
    const auto [tokens, labels] = dataset[row];
    const int64_t count = std::find_if(labels.rbegin(), labels.rend(), is_label).base() - labels.begin() - 1 - shared;
    batch.add(tokens.subspan(shared, sharing.whole_rows ? std::dynamic_extent : count),
              labels.subspan(shared + 1, count),
              {.first_position = shared, .sample = row, .prefix = prefix, .sequence_length = std::ssize(tokens)});
  }
}

std::vector<std::vector<int64_t>> by_group(const Dataset& dataset, const std::vector<int64_t>& rows) {
  const int64_t size = dataset.grouping().size;
  std::vector<std::vector<int64_t>> groups;
  for (const int64_t row : rows) {
    if (groups.empty() || groups.back()[0] / size != row / size) groups.emplace_back();
    groups.back().push_back(row);
  }
  return groups;
}

Batch batch_of(const Dataset& dataset, std::vector<int64_t> rows, const PackingOptions& sharing) {
  Batch batch;
  if (dataset.grouping().size > 1) {
    std::ranges::sort(rows);
    for (const std::vector<int64_t>& group : by_group(dataset, rows))
      add_with_one_prefix(batch, dataset, group, sharing);
  } else if (!rows.empty()) {
    add_with_one_prefix(batch, dataset, rows, sharing);
  }
  return batch;
}

// Rows that stay together: a micro-batch, or a bundle of one group's rows that goes into a micro-batch.
struct Bin {
  std::vector<int64_t> rows;
  int64_t tokens = 0;
  int64_t cost = 0;
};

// Bundles rows of one group. Their shared prefix counts once.
Bin bundle_of(const Dataset& dataset, std::vector<int64_t> rows, RowCost cost) {
  const int64_t shared = shared_prefix(dataset, rows, cost);
  const int64_t saved_copies = std::ssize(rows) - 1;
  Bin bundle{.rows = std::move(rows), .tokens = -saved_copies * shared, .cost = -saved_copies * cost.of(shared, 0)};
  for (const int64_t row : bundle.rows) {
    bundle.tokens += std::ssize(dataset[row].tokens);
    bundle.cost += cost.of(dataset[row]);
  }
  return bundle;
}

// Splits a group into the fewest bundles, at least `parts`, that each fit. Each bundle recomputes the prompt.
std::vector<Bin> divide_group(const Dataset& dataset, std::vector<int64_t> rows, int64_t parts, int64_t token_limit,
                              RowCost cost) {
  std::ranges::stable_sort(rows, std::greater(), [&](int64_t row) { return dataset[row].tokens.size(); });
  parts = std::max(parts, ceil_div(bundle_of(dataset, rows, cost).tokens, token_limit));
  for (parts = std::min(parts, std::ssize(rows));; ++parts) {
    std::vector<Bin> bundles(parts);
    for (int64_t i = 0; i < std::ssize(rows); ++i) bundles[i % parts].rows.push_back(rows[i]);
    for (Bin& bundle : bundles) bundle = bundle_of(dataset, std::move(bundle.rows), cost);
    const auto fits = [&](const Bin& bundle) { return bundle.rows.size() == 1 || bundle.tokens <= token_limit; };
    if (std::ranges::all_of(bundles, fits)) return bundles;
  }
}

std::vector<Bin> bundles_of(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                            const PackingOptions& sharing) {
  std::vector<std::vector<int64_t>> groups = by_group(dataset, rows);
  const int64_t bins = sharing.min_micro_batches(std::ssize(rows));
  std::vector<Bin> bundles;
  for (std::vector<int64_t>& group : groups) {
    if (!dataset.grouping().divisible) {
      bundles.push_back(bundle_of(dataset, std::move(group), sharing.cost));
      continue;
    }
    // There must be enough parts to fill every bin. If the groups are few, the parts must also divide evenly among the
    // bins.
    const int64_t for_evenness = std::ssize(groups) < 4 * bins ? bins / std::gcd(bins, std::ssize(groups)) : 1;
    const int64_t parts = std::max(for_evenness, ceil_div(std::ssize(group) * bins, std::ssize(rows)));
    std::ranges::move(divide_group(dataset, std::move(group), parts, token_limit, sharing.cost),
                      std::back_inserter(bundles));
  }
  return bundles;
}

// Greedy bin packing into as few bins as needed: the costliest bundle goes first, into the cheapest bin that has room.
// Even sizes matter, since a small micro-batch reads all the weights for few tokens.
std::vector<Bin> fill_bins(std::vector<Bin> bundles, int64_t token_limit, const PackingOptions& sharing) {
  int64_t tokens = 0;
  for (const Bin& bundle : bundles) tokens += std::min(bundle.tokens, token_limit);
  std::ranges::stable_sort(bundles, std::greater(), &Bin::cost);
  std::vector<Bin> bins(std::max(round_up(ceil_div(tokens, token_limit), sharing.ranks),
                                 sharing.min_micro_batches(std::max<int64_t>(1, std::ssize(bundles)))));
  for (const Bin& bundle : bundles) {
    const auto is_full = [&](const Bin& bin) { return bin.tokens > 0 && bin.tokens + bundle.tokens > token_limit; };
    if (std::ranges::all_of(bins, is_full)) bins.resize(bins.size() + sharing.ranks);
    Bin& bin = *std::ranges::min_element(bins, {}, [&](const Bin& one) { return std::pair(is_full(one), one.cost); });
    bin.rows.insert(bin.rows.end(), bundle.rows.begin(), bundle.rows.end());
    bin.tokens += bundle.tokens;
    bin.cost += bundle.cost;
  }
  return bins;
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

int64_t RowCost::of(int64_t tokens, int64_t labels) const {
  return token * tokens + label * labels + pair * (tokens * (tokens + 1) / 2);
}

int64_t PackingOptions::min_micro_batches(int64_t rows) const {
  return std::min<int64_t>(rounds, ceil_div(rows, ranks)) * ranks;
}

std::vector<Batch> pack(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                        const PackingOptions& sharing) {
  std::vector<Bin> bins = fill_bins(bundles_of(dataset, rows, token_limit, sharing), token_limit, sharing);
  // Ranks with sharded weights wait for each other at every layer, so bins of similar cost run in the same round. The
  // costliest bin of each round goes to the least loaded rank.
  std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
  std::vector<std::pair<int64_t, int>> loads(sharing.ranks);
  for (int rank = 0; rank < sharing.ranks; ++rank) loads[rank].second = rank;
  std::vector<Batch> batches;
  for (auto bin = bins.begin(); bin != bins.end();) {
    for (auto& [load, rank] : loads) {
      if (rank == sharing.rank) batches.push_back(batch_of(dataset, bin->rows, sharing));
      load += bin->cost;
      ++bin;
    }
    std::ranges::sort(loads);
  }
  return batches;
}

RowProfile::RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost)
    : longest(dataset.size() / dataset.grouping().size),
      rows_per_prompt(dataset.grouping().size),
      longest_forked_sequence(cost.longest_forked_sequence) {
  const int64_t count = std::ssize(longest);
  std::vector<int64_t> costs(count);
  for (int64_t index = 0; index < count; ++index) {
    std::vector<int64_t> together(rows_per_prompt);
    std::iota(together.begin(), together.end(), index * rows_per_prompt);
    const Bin bundle = bundle_of(dataset, std::move(together), cost);
    longest[index] = bundle.tokens;
    mean_tokens += bundle.tokens;
    for (const int64_t row : bundle.rows) mean_labels += dataset[row].label_count();
    costs[index] = bundle.cost;
  }
  mean_tokens = ceil_div(mean_tokens, count);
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
      mean_labels(length - 1),
      longest_forked_sequence(cost.longest_forked_sequence) {
  most_cost =
      1.0 * batch_size * (length * (1.0 * cost.token + cost.label + cost.pair * (length + 1) / 2.0)) / cost.token;
}

RowProfile RowProfile::with_completions(int64_t count, int64_t length) const {
  RowProfile rollout = *this;
  rollout.longest.clear();
  for (const int64_t prompt : longest) rollout.longest.insert(rollout.longest.end(), count, prompt + length);
  rollout.shortest = 1;
  // Load balancing gives no bound here, since a group's rows are packed many at a time.
  rollout.most_cost = 0x1p60;
  rollout.mean_tokens = ceil_div(mean_tokens, count) + length;
  rollout.mean_labels = length;
  rollout.rows_per_prompt = count;
  rollout.most_prompt_tokens = std::accumulate(longest.begin(), longest.end(), int64_t{0});
  if (rollout.longest[0] > longest_forked_sequence) return rollout;
  // Each completion repeats the prompt's last token, or the whole prompt if that is too short to share.
  rollout.most_tokens = rollout.most_prompt_tokens + rollout.rows() * (length + kShortestSharedPrefix);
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
  const int64_t most_rows =
      std::clamp<int64_t>(token_limit / profile.shortest, 1, std::max<int64_t>(1, profile.rows() - (bins - 1)));
  const int64_t most_tokens = std::accumulate(lengths.begin(), lengths.begin() + most_rows, int64_t{0});
  // A row joins the cheapest micro-batch, which costs no more than the mean.
  const int64_t balanced = static_cast<int64_t>(profile.most_cost / bins) + lengths[0];
  const int64_t tokens = std::max(lengths[0], std::min({most_tokens, balanced, token_limit, profile.most_tokens}));
  // A GPU's attention takes workspace for each row, and for the longest.
  const int64_t segments_of_row = profile.rows_per_prompt > 1 ? 3 : 1;
  const int64_t rows =
      std::min(most_rows * segments_of_row, profile.rows_per_prompt > 1 ? ceil_div(tokens, 2) : tokens);
  return {.rows = rows,
          .tokens = tokens,
          .longest = std::min(lengths[0], tokens - (rows - 1)),
          .labels = tokens,
          .repeated_keys =
              profile.rows_per_prompt > 1 ? profile.rows_per_prompt * std::min(tokens, profile.most_prompt_tokens) : 0};
}

BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows) {
  return {.rows = rows,
          .tokens = rows * profile.mean_tokens,
          .longest = profile.mean_tokens,
          .labels = rows * profile.mean_labels};
}

}  // namespace braid::data
