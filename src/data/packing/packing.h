#pragma once

#include <limits>

#include "base/specs/batch.h"
#include "data/dataset.h"

namespace braid::data {

// The work that a row makes, for each of its tokens, its labels, and the pairs of tokens that attention joins.
struct RowCost {
  int64_t token = 1;
  int64_t label = 0;
  int64_t pair = 0;

  int64_t of(int64_t tokens, int64_t labels) const;
  int64_t of(const Sample& sample) const { return of(std::ssize(sample.tokens), sample.label_count()); }
};

struct Sharing {
  int rank = 0;
  int ranks = 1;
  RowCost cost;
  int rounds = 1;  // micro-batches that each rank should get at least, if there are rows for them
  // For routers, which count what a row's tokens choose.
  bool whole_rows = false;  // with those from the last label on
  bool shares_prefixes = true;

  // The fewest micro-batches, over all ranks, that so many rows make.
  int64_t least_bins(int64_t rows) const;
};

// Packs rows into few micro-batches of about equal cost, each of at most `token_limit` tokens, and returns one rank's.
// Every rank gets as many, so some may be empty. A row or pair is never cut: a longer one runs alone. A group's prompt,
// or with no groups an opening that all rows of a micro-batch share, is there once. A group's rows come together.
std::vector<Batch> pack(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                        const Sharing& sharing = {});

// All that the size of a micro-batch can depend on, of steps that take some rows of a dataset. A pair is one row here.
struct RowProfile {
  RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost = {});
  // Of rows that are all alike, and all labels.
  RowProfile(int64_t length, int64_t batch_size, RowCost cost);

  // Of the steps that train on so many completions of each of these prompts.
  RowProfile with_completions(int64_t count, int64_t length) const;

  int64_t rows() const { return std::ssize(longest); }

  std::vector<int64_t> longest;  // a step's worth of lengths, from the greatest down
  int64_t shortest = 0;
  double most_cost = 0;  // of a step, in tokens
  int64_t mean_tokens = 0;
  int64_t mean_labels = 0;
  int64_t sharers = 1;  // of one prompt
  // In a step, with each prompt counted once:
  int64_t most_tokens = std::numeric_limits<int64_t>::max();
  int64_t most_prompt_tokens = std::numeric_limits<int64_t>::max();
};

// The sizes of a micro-batch, for dry runs.
struct BatchShape {
  int64_t rows;
  int64_t tokens;
  int64_t longest;
  int64_t labels;
  int64_t repeated_keys = 0;  // of prompts, for all but one of the rows that share each

  // The other rows are about equal.
  Batch batch() const;
  auto operator<=>(const BatchShape&) const = default;
};

// It needs at least as much memory as any micro-batch that `pack` can make, at the cost that the profile had.
BatchShape worst_micro_batch(const RowProfile& profile, int64_t token_limit, const Sharing& sharing = {});

// Rows of the mean length, with the mean number of labels.
BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows = 1);

}  // namespace braid::data
