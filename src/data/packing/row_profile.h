#pragma once

#include "data/packing/packing.h"

namespace braid::data {

// The statistics of a dataset that bound the size of a micro-batch. A preference pair counts as one row here.
struct RowProfile {
  RowProfile(const Dataset& dataset, int64_t batch_size, RowCost cost = {});
  // The profile of rows that all have the same length, with a label at every position.
  RowProfile(int64_t length, int64_t batch_size, RowCost cost);

  // Sets `pools_rows` and `shared_tokens` from the rows of a few steps.
  void measure_sharing(const Dataset& dataset, std::span<const std::vector<int64_t>> steps, RowCost cost);
  // Returns how many typical rows a micro-batch holds.
  int64_t rows_within(int64_t token_limit) const;

  // Returns the profile of steps that train on `count` completions of `length` tokens for each of these prompts.
  RowProfile with_completions(int64_t count, int64_t length) const;

  int64_t rows() const { return std::ssize(longest); }

  std::vector<int64_t> longest;  // the lengths of one step's worth of the longest rows, in descending order
  int64_t shortest = 0;
  double most_cost = 0;  // the highest cost of a step, in units of one token's cost
  int64_t mean_tokens = 0;
  int64_t mean_unshared_tokens = 0;  // if a group did not share its prompt
  int64_t mean_labels = 0;
  int64_t rows_per_prompt = 1;  // the number of rows that share one prompt
  int64_t longest_forked_sequence;
  int64_t most_tokens = std::numeric_limits<int64_t>::max();  // of one step, with each prompt counted once
  bool pools_rows = false;    // whether rows share enough for PackingOptions::pools_rows
  int64_t shared_tokens = 0;  // then, how many of mean_tokens a row shares with others
};

// The sizes of a micro-batch, for dry runs.
struct BatchShape {
  int64_t rows;
  int64_t tokens;
  int64_t longest;
  int64_t labels;
  int64_t repeated_keys = 0;  // the keys of shared prefixes, which are repeated for each segment that continues them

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
