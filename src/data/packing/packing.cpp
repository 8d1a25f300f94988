#include "data/packing/packing.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "data/packing/prefix_tree.h"

namespace braid::data {
namespace {

using Places = PrefixTree::Places;

// Rows that stay together: a micro-batch, or a bundle that goes into one.
struct Bin {
  std::vector<Places> trees;  // each is added to the batch on its own
  PrefixTree::Load load;

  Places places() const {
    Places all;
    for (const Places& tree : trees) all.insert(all.end(), tree.begin(), tree.end());
    std::ranges::sort(all);
    return all;
  }

  void add(const Bin& other) {
    trees.insert(trees.end(), other.trees.begin(), other.trees.end());
    load = {load.tokens + other.load.tokens, load.labels + other.load.labels, load.cost + other.load.cost};
  }
};

class Packer {
 public:
  Packer(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit, const PackingOptions& sharing)
      : dataset_(dataset),
        rows_(rows),
        token_limit_(token_limit),
        sharing_(sharing),
        tree_(dataset, rows, sharing.cost),
        shared_by_all_(sharing.pools_rows && rows.size() > 1 ? tree_.common_tokens(0, std::ssize(rows) - 1) : 0) {}

  std::vector<Bin> micro_batches() const { return fill_bins(sharing_.pools_rows ? pooled(bundles()) : bundles()); }

  Batch batch_of(const Bin& bin) const {
    Batch batch;
    for (const Places& places : as_one_tree(bin).trees) tree_.add_to(batch, places);
    return batch;
  }

 private:
  Bin bundle_of(Places places) const {
    const PrefixTree::Load load = tree_.load_of(places);
    return {{std::move(places)}, load};
  }

  // One tree nearly always has fewer tokens than several, but need not where prefixes cannot nest.
  Bin as_one_tree(const Bin& bin) const {
    Bin joint = bundle_of(bin.places());
    return joint.load.tokens <= bin.load.tokens ? joint : bin;
  }

  Bin joined(Bin bin, const Bin& other) const {
    bin.add(other);
    return sharing_.pools_rows ? as_one_tree(bin) : bin;
  }

  // Splits a group into the fewest bundles, at least `parts`, that each fit. Each bundle recomputes the prompt.
  std::vector<Bin> divide_group(Places places, int64_t parts) const {
    parts = std::max(parts, ceil_div(tree_.load_of(places).size(), token_limit_));
    std::ranges::stable_sort(places, std::greater(), [&](int64_t place) { return tree_.length_at(place); });
    for (parts = std::min(parts, std::ssize(places));; ++parts) {
      std::vector<Bin> bundles(parts);
      for (int64_t i = 0; i < std::ssize(places); ++i) bundles[i % parts].trees.push_back({places[i]});
      for (Bin& bundle : bundles) bundle = bundle_of(bundle.places());
      const auto fits = [&](const Bin& bundle) {
        return bundle.trees[0].size() == 1 || bundle.load.size() <= token_limit_;
      };
      if (std::ranges::all_of(bundles, fits)) return bundles;
    }
  }

  // Returns a bundle for each row, pair, or part of a divisible group.
  std::vector<Bin> bundles() const {
    const Grouping grouping = dataset_.grouping();
    std::vector<std::vector<int64_t>> groups;
    for (const int64_t row : rows_) {
      if (groups.empty() || groups.back()[0] / grouping.size != row / grouping.size) groups.emplace_back();
      groups.back().push_back(row);
    }
    const int64_t bins = sharing_.min_micro_batches(std::ssize(rows_));
    std::vector<Bin> all;
    for (const std::vector<int64_t>& group : groups) {
      if (!grouping.divisible) {
        all.push_back(bundle_of(tree_.places_of(group)));
        continue;
      }
      // There must be enough parts to fill every bin. If the groups are few, the parts must also divide evenly among
      // the bins.
      const int64_t for_evenness = std::ssize(groups) < 4 * bins ? bins / std::gcd(bins, std::ssize(groups)) : 1;
      const int64_t parts = std::max(for_evenness, ceil_div(std::ssize(group) * bins, std::ssize(rows_)));
      std::ranges::move(divide_group(tree_.places_of(group), parts), std::back_inserter(all));
    }
    return all;
  }

  // Joins neighbouring bundles that share much more than all rows do, those that share the most first. A joined bundle
  // must fit, and must leave work for every rank.
  std::vector<Bin> pooled(std::vector<Bin> bundles) const {
    const int64_t count = std::ssize(bundles);
    if (count < 2) return bundles;
    const auto first_place = [](const Bin& bundle) { return bundle.trees[0][0]; };
    std::ranges::sort(bundles, {}, first_place);
    std::vector<std::pair<int64_t, int64_t>> links;  // what a bundle shares with the next, negated, and its index
    for (int64_t i = 0; i + 1 < count; ++i) {
      const int64_t common = tree_.common_tokens(first_place(bundles[i]), first_place(bundles[i + 1]));
      if (8 * (common - shared_by_all_) >= tree_.length_at(first_place(bundles[i]))) links.emplace_back(-common, i);
    }
    std::ranges::sort(links);
    const int64_t bins = sharing_.min_micro_batches(count);
    const int64_t shared_cost = sharing_.cost.of(shared_by_all_, 0);
    const int64_t most_cost = shared_cost + ceil_div(tree_.load_of(tree_.places_of(rows_)).cost - shared_cost, bins);
    for (int64_t left = count; const auto& [negated_common, index] : links) {
      int64_t first = index;
      while (bundles[first].trees.empty()) --first;
      Bin both = joined(bundles[first], bundles[index + 1]);
      if (left <= bins || both.load.size() > token_limit_ || both.load.cost > most_cost) continue;
      bundles[first] = std::move(both);
      bundles[index + 1] = {};
      --left;
    }
    std::erase_if(bundles, [](const Bin& bundle) { return bundle.trees.empty(); });
    return bundles;
  }

  // Greedy bin packing into as few bins as needed: the costliest bundle goes first, into the cheapest bin that has
  // room. Even sizes matter, since a small micro-batch reads all the weights for few tokens.
  std::vector<Bin> fill_bins(std::vector<Bin> bundles) const {
    const int64_t room = std::max<int64_t>(1, token_limit_ - shared_by_all_);
    int64_t tokens = 0;
    for (const Bin& bundle : bundles) tokens += std::min(bundle.load.size() - shared_by_all_, room);
    const auto cost_of = [](const Bin& bin) { return bin.load.cost; };
    std::ranges::stable_sort(bundles, std::greater(), cost_of);
    std::vector<Bin> bins(std::max(round_up(ceil_div(tokens, room), sharing_.ranks),
                                   sharing_.min_micro_batches(std::max<int64_t>(1, std::ssize(bundles)))));
    for (const Bin& bundle : bundles) {
      const auto is_full = [&](const Bin& bin) {
        if (bin.trees.empty() || bin.load.size() + bundle.load.size() <= token_limit_) return false;
        return !sharing_.pools_rows || joined(bin, bundle).load.size() > token_limit_;
      };
      auto bin = std::ranges::min_element(bins, {}, cost_of);
      if (is_full(*bin)) {
        if (std::ranges::all_of(bins, is_full)) bins.resize(bins.size() + sharing_.ranks);
        bin =
            std::ranges::min_element(bins, {}, [&](const Bin& one) { return std::pair(is_full(one), one.load.cost); });
      }
      *bin = joined(std::move(*bin), bundle);
    }
    std::ranges::stable_sort(bins, std::greater(), cost_of);
    return bins;
  }

  const Dataset& dataset_;
  const std::vector<int64_t>& rows_;
  int64_t token_limit_;
  const PackingOptions& sharing_;
  PrefixTree tree_;
  int64_t shared_by_all_;  // the tokens that every micro-batch starts with, if rows are pooled
};

}  // namespace

int64_t PackingOptions::min_micro_batches(int64_t rows) const {
  return std::min<int64_t>(rounds, ceil_div(rows, ranks)) * ranks;
}

std::vector<Batch> pack(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                        const PackingOptions& sharing) {
  const Packer packer(dataset, rows, token_limit, sharing);
  const std::vector<Bin> bins = packer.micro_batches();
  // Ranks with sharded weights wait for each other at every layer, so bins of similar cost run in the same round. The
  // costliest bin of each round goes to the least loaded rank.
  std::vector<std::pair<int64_t, int>> loads(sharing.ranks);
  for (int rank = 0; rank < sharing.ranks; ++rank) loads[rank].second = rank;
  std::vector<Batch> batches;
  for (auto bin = bins.begin(); bin != bins.end();) {
    for (auto& [load, rank] : loads) {
      if (rank == sharing.rank) batches.push_back(packer.batch_of(*bin));
      load += bin->load.cost;
      ++bin;
    }
    std::ranges::sort(loads);
  }
  return batches;
}

}  // namespace braid::data
