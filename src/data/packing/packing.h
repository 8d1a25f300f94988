#pragma once

#include <limits>

#include "base/specs/batch.h"
#include "data/dataset.h"

namespace braid::data {

// The compute cost of a row: for each token, for each label, and for each query-key pair in attention.
struct RowCost {
  int64_t token = 1;
  int64_t label = 0;
  int64_t pair = 0;
  // A longer row shares no prefix, and so costs all its tokens. See MixerSpec.
  int64_t longest_forked_sequence = std::numeric_limits<int64_t>::max();

  int64_t of(int64_t tokens, int64_t labels) const;
  int64_t of(const Sample& sample) const { return of(std::ssize(sample.tokens), sample.label_count()); }
};

// How a step's rows are divided among data-parallel ranks.
struct PackingOptions {
  int rank = 0;
  int ranks = 1;
  RowCost cost;
  int rounds = 1;  // the fewest micro-batches that each rank should get, if there are enough rows
  // These two are for MoE routers, which count the experts that every token of a row chooses.
  bool whole_rows = false;  // keep the tokens from the last label on, which cannot affect the loss
  bool shares_prefixes = true;

  // Returns the fewest micro-batches, over all ranks, that `rows` rows are packed into.
  int64_t min_micro_batches(int64_t rows) const;
};

// Packs rows into few micro-batches of about equal cost, each of at most `token_limit` tokens, and returns this rank's.
// Every rank gets the same number, so some may be empty. A row or pair is never cut: a longer one runs alone. A shared
// prefix is stored once: a group's prompt or, with no groups, the prefix that all rows of a micro-batch share. A
// group's rows must be adjacent in `rows`.
std::vector<Batch> pack(const Dataset& dataset, const std::vector<int64_t>& rows, int64_t token_limit,
                        const PackingOptions& sharing = {});

// The statistics of a dataset that bound the size of a micro-batch. A preference pair counts as one row here.
struct RowProfile {
  RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost = {});
  // The profile of rows that all have the same length, with a label at every position.
  RowProfile(int64_t length, int64_t batch_size, RowCost cost);

  // Returns the profile of steps that train on `count` completions of `length` tokens for each of these prompts.
  RowProfile with_completions(int64_t count, int64_t length) const;

  int64_t rows() const { return std::ssize(longest); }

  std::vector<int64_t> longest;  // the lengths of one step's worth of the longest rows, in descending order
  int64_t shortest = 0;
  double most_cost = 0;  // the highest cost of a step, in units of one token's cost
  int64_t mean_tokens = 0;
  int64_t mean_labels = 0;
  int64_t rows_per_prompt = 1;  // the number of rows that share one prompt
  int64_t longest_forked_sequence;
  // Upper bounds for one step, with each prompt counted once:
  int64_t most_tokens = std::numeric_limits<int64_t>::max();
  int64_t most_prompt_tokens = std::numeric_limits<int64_t>::max();
};

// The sizes of a micro-batch, for dry runs.
struct BatchShape {
  int64_t rows;
  int64_t tokens;
  int64_t longest;
  int64_t labels;
  int64_t repeated_keys = 0;  // prompt keys that are repeated for all but one of the rows that share the prompt

  // Builds a dummy batch of this shape. The rows other than the longest have about equal lengths.
  Batch batch() const;
  auto operator<=>(const BatchShape&) const = default;
};

// Returns a shape that needs at least as much memory as any micro-batch that `pack` can make with the profile's
// RowCost.
BatchShape worst_micro_batch(const RowProfile& profile, int64_t token_limit, const PackingOptions& sharing = {});

// Returns the shape of `rows` rows of the mean length, with the mean number of labels.
BatchShape typical_micro_batch(const RowProfile& profile, int64_t rows = 1);

}  // namespace braid::data
