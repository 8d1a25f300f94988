#include "data/packing/prefix_tree.h"

#include <algorithm>
#include <bit>

namespace braid::data {

PrefixTree::PrefixTree(const Dataset& dataset, std::span<const int64_t> rows, RowCost cost) : cost_(cost) {
  for (const int64_t index : rows) {
    const Sample sample = dataset[index];
    const int64_t length = std::ssize(sample.tokens);
    const int64_t labels = sample.label_count();
    int64_t computed = length;
    if (labels > 0 && !cost.needs_whole_rows) {
      --computed;
      while (sample.labels[computed] == kNoLabel) --computed;
    }
    rows_.push_back({index, sample, labels, computed, length > cost.longest_forked_sequence ? 0 : computed - 1});
  }
  const auto shareable = [](const Row& row) { return row.sample.tokens.first(row.shareable); };
  std::ranges::stable_sort(rows_, std::ranges::lexicographical_compare, shareable);
  std::vector<int32_t> common;
  for (int64_t place = 0; place < std::ssize(rows_); ++place) {
    place_of_row_[rows_[place].index] = place;
    if (place == 0) continue;
    const std::span<const int32_t> own = shareable(rows_[place]);
    const int64_t same = std::ranges::mismatch(own, shareable(rows_[place - 1])).in1 - own.begin();
    common.push_back(static_cast<int32_t>(before_divided_view(rows_[place].sample.tokens, same)));
  }
  for (size_t reach = 1; !common.empty(); reach *= 2) {
    common_.push_back(common);
    common.resize(common.size() - std::min(reach, common.size()));
    for (size_t i = 0; i < common.size(); ++i) common[i] = std::min(common[i], common_.back()[i + reach]);
  }
}

PrefixTree::Places PrefixTree::places_of(std::span<const int64_t> rows) const {
  Places places(rows.size());
  std::ranges::transform(rows, places.begin(), [&](int64_t row) { return place_of_row_.at(row); });
  std::ranges::sort(places);
  return places;
}

int64_t PrefixTree::common_tokens(int64_t place, int64_t other) const {
  const auto [first, last] = std::minmax(place, other);
  const int level = std::bit_width<uint64_t>(last - first) - 1;
  return std::min(common_[level][first], common_[level][last - (int64_t{1} << level)]);
}

// Splits two or more rows where their common prefix ends.
std::vector<std::span<const int64_t>> PrefixTree::branches_of(std::span<const int64_t> places) const {
  const int64_t common = common_tokens(places.front(), places.back());
  std::vector<std::span<const int64_t>> branches;
  for (size_t begin = 0, end = 1; end <= places.size(); ++end) {
    if (end < places.size() && common_tokens(places[end - 1], places[end]) > common) continue;
    branches.push_back(places.subspan(begin, end - begin));
    begin = end;
  }
  return branches;
}

int64_t PrefixTree::most_saved_without_nesting(std::span<const int64_t> places) const {
  if (places.size() == 1) return 0;
  int64_t by_branches = 0;
  for (const auto branch : branches_of(places)) by_branches += most_saved_without_nesting(branch);
  return std::max(by_branches, common_tokens(places.front(), places.back()) * (std::ssize(places) - 1));
}

void PrefixTree::add_nodes(std::span<const int64_t> places, int64_t parent, std::vector<Node>& nodes) const {
  const int64_t begin = parent < 0 ? 0 : nodes[parent].end;
  if (places.size() == 1) return nodes.push_back({places, begin, rows_[places[0]].computed, parent});
  const int64_t end = common_tokens(places.front(), places.back());
  const int64_t saved = (end - begin) * (std::ssize(places) - 1);
  if (saved >= kFewestSavedTokens &&
      (cost_.nests_prefixes || (parent < 0 && saved == most_saved_without_nesting(places)))) {
    nodes.push_back({places, begin, end, parent});
    parent = std::ssize(nodes) - 1;
  }
  for (const auto branch : branches_of(places)) add_nodes(branch, parent, nodes);
}

// A node comes before its children.
std::vector<PrefixTree::Node> PrefixTree::nodes_of(const Places& places) const {
  std::vector<Node> nodes;
  if (!places.empty()) add_nodes(places, -1, nodes);
  return nodes;
}

PrefixTree::Load PrefixTree::load_of(const Places& places) const {
  Load load;
  for (const Node& node : nodes_of(places)) {
    const bool is_leaf = node.places.size() == 1;
    const int64_t end = is_leaf ? length_at(node.places[0]) : node.end;
    const int64_t labels = is_leaf ? rows_[node.places[0]].labels : 0;
    load.tokens += end - node.begin;
    load.labels += labels;
    load.cost += cost_.of(end, labels) - cost_.of(node.begin, 0);
  }
  return load;
}

void PrefixTree::add_to(Batch& batch, const Places& places) const {
  const int64_t first_segment = std::ssize(batch.segments);
  for (const Node& node : nodes_of(places)) {
    const Row& row = rows_[node.places[0]];
    const bool is_leaf = node.places.size() == 1;
    batch.add_part(row.sample.tokens, node.end - node.begin,
                   {.first_position = node.begin,
                    .sample = is_leaf ? row.index : -1,
                    .prefix = node.parent < 0 ? -1 : first_segment + node.parent});
    batch.saved_tokens += (node.end - node.begin) * (std::ssize(node.places) - 1);
    if (!is_leaf) continue;
    Label label{row.index, 0};
    for (const int64_t index : batch.path_to(std::ssize(batch.segments) - 1)) {
      const Segment& segment = batch.segments[index];
      const auto next = row.sample.labels.subspan(segment.first_position + 1);
      batch.add_labels(segment.begin, next.first(std::min(segment.length, std::ssize(next))), label);
    }
  }
}

}  // namespace braid::data
