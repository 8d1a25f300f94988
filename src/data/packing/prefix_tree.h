#pragma once

#include <unordered_map>

#include "base/specs/batch.h"
#include "data/packing/row_cost.h"

namespace braid::data {

// A prefix that saves fewer tokens than this is not worth a segment.
constexpr int64_t kFewestSavedTokens = 4;

// Finds what some rows have in common, such as a system prompt, a document or a chat's earlier turns, so that a batch
// computes each such prefix once. Sorted by their tokens, the rows that share a prefix are neighbours, at any depth.
class PrefixTree {
 public:
  // A row is known by its place in that order. A Places is ascending.
  using Places = std::vector<int64_t>;

  // What a batch of some rows takes.
  struct Load {
    int64_t tokens = 0;
    int64_t labels = 0;  // a shared token may have one for each of its rows
    int64_t cost = 0;

    int64_t size() const { return std::max(tokens, labels); }
  };

  PrefixTree(const Dataset& dataset, std::span<const int64_t> rows, RowCost cost);

  Places places_of(std::span<const int64_t> rows) const;
  int64_t length_at(int64_t place) const { return std::ssize(rows_[place].sample.tokens); }
  // Returns how many tokens the rows from one place to another, different one can all share.
  int64_t common_tokens(int64_t place, int64_t other) const;

  Load load_of(const Places& places) const;
  void add_to(Batch& batch, const Places& places) const;

 private:
  struct Row {
    int64_t index;
    Sample sample;
    int64_t labels;
    int64_t computed;   // no later token can affect the loss
    int64_t shareable;  // every row keeps its last token, and so has a segment of its own
  };

  // The tokens [begin, end) of the rows at `places`.
  struct Node {
    std::span<const int64_t> places;
    int64_t begin;
    int64_t end;
    int64_t parent;
  };

  std::vector<Node> nodes_of(const Places& places) const;
  void add_nodes(std::span<const int64_t> places, int64_t parent, std::vector<Node>& nodes) const;
  std::vector<std::span<const int64_t>> branches_of(std::span<const int64_t> places) const;
  int64_t most_saved_without_nesting(std::span<const int64_t> places) const;

  RowCost cost_;
  std::vector<Row> rows_;
  std::unordered_map<int64_t, int64_t> place_of_row_;
  // common_[k][i] is what the rows from place i to place i + 2^k share.
  std::vector<std::vector<int32_t>> common_;
};

}  // namespace braid::data
