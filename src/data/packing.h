#pragma once

#include "core/batch.h"
#include "data/dataset.h"

namespace braid {

// The work that a row makes, for each of its tokens, its labels, and the pairs of tokens that attention joins.
struct RowCost {
  int64_t token = 1;
  int64_t label = 0;
  int64_t pair = 0;

  int64_t of(const Sample& sample) const;
};

struct Sharing {
  int rank = 0;
  int ranks = 1;
  RowCost cost;
  int rounds = 1;  // micro-batches that each rank should get at least, if there are rows for them

  // The fewest micro-batches, over all ranks, that so many rows make.
  int64_t least_bins(int64_t rows) const;
};

// Packs rows into few micro-batches of about equal cost, each of at most `token_limit` tokens, and returns one rank's.
// Every rank gets as many, so some may be empty. A row is never cut: a longer one runs alone. An opening that all rows
// of a micro-batch share is there once.
std::vector<Batch> pack(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit,
                        const Sharing& sharing = {});

// All that the size of a micro-batch can depend on, of steps that take some rows of a dataset.
struct RowProfile {
  RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost = {});
  // Of rows that are all alike, and all labels.
  RowProfile(int64_t length, int64_t batch_size, RowCost cost);

  int64_t rows() const { return std::ssize(longest); }

  std::vector<int64_t> longest;  // a step's worth of lengths, from the greatest down
  int64_t shortest = 0;
  double most_cost = 0;  // of a step, in tokens
  int64_t mean_tokens = 0;
  int64_t mean_labels = 0;
};

// The sizes of a micro-batch, for dry runs.
struct BatchShape {
  int64_t rows;
  int64_t tokens;
  int64_t longest;
  int64_t labels;

  // The other rows are about equal.
  Batch batch() const;
  auto operator<=>(const BatchShape&) const = default;
};

// It needs at least as much memory as any micro-batch that `pack` can make, at the cost that the profile had.
BatchShape worst_micro_batch(const RowProfile& profile, int64_t token_limit, const Sharing& sharing = {});

// Rows of the mean length, with the mean number of labels.
BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows = 1);

}  // namespace braid
