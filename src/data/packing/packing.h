#pragma once

#include "base/specs/batch.h"
#include "data/packing/row_cost.h"

namespace braid::data {

// How a step's rows are divided among data-parallel ranks.
struct PackingOptions {
  int rank = 0;
  int ranks = 1;
  RowCost cost;
  int rounds = 1;  // the fewest micro-batches that each rank should get, if there are enough rows
  // Whether rows that share a prefix are brought together, and the prefix counts once toward the token limit. Otherwise
  // that holds only within a group, which bounds a micro-batch's size more tightly.
  bool pools_rows = false;

  // Returns the fewest micro-batches, over all ranks, that `rows` rows are packed into.
  int64_t min_micro_batches(int64_t rows) const;
};

// Packs rows into few micro-batches of about equal cost, each of at most `token_limit` tokens and labels, and returns
// this rank's. Every rank gets the same number, so some may be empty. A row or pair is never cut: a longer one runs
// alone. A micro-batch stores each shared prefix once. A group's rows must be adjacent in `rows`.
std::vector<Batch> pack(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                        const PackingOptions& sharing = {});

}  // namespace braid::data
