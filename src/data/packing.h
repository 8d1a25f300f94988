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

// A micro-batch that needs at least as much memory as any that `pack` can make of `batch_size` rows.
Batch worst_micro_batch(const Dataset& dataset, int64_t batch_size, int64_t token_limit, const Sharing& sharing = {});

// One row of the mean length, with the mean number of labels.
Batch typical_micro_batch(const Dataset& dataset);

}  // namespace braid
