#pragma once

#include "backend/device/context.h"

// Takes tokens to the groups that they have chosen, such as experts or ranks, and back. Nothing waits for the device.
namespace braid::ops {

// A row for each choice, with those of a group together and in the order of their tokens. The indices are picks.
struct Permutation {
  Tensor choice_of_row;  // [rows, 1], into the flattened choices
  Tensor token_of_row;   // [rows, 1]
  Tensor row_of_choice;  // [tokens, choices of each]
  Tensor ends;           // of each group's rows, in int32
};

// A choice of `groups` itself is none, and there are at most `most_choices` others. Each group is filled up to a
// multiple of `granule` with rows that have no token, and more of those may follow the last.
Permutation permute(Context& context, const Tensor& choices, int64_t groups, int64_t most_choices, int64_t granule = 1);

// For each row of `picks`, the sum of the table's rows that it names. A negative pick names none. With a permutation's
// indices this both spreads and combines, and either is the other's backward.
Tensor sum_picked_rows(Context& context, const Tensor& table, const Tensor& picks);

// Where experts are dealt to ranks in equal runs. A choice of `experts` is none.
struct ExpertRuns {
  int64_t experts;
  int64_t ranks;
};
struct RankChoices {
  Tensor ranks;   // [tokens, ranks]: each rank that has one of the token's experts, once
  Tensor counts;  // [ranks, 2]: of its tokens, and of their choices
};
RankChoices choose_ranks(Context& context, const Tensor& choices, ExpertRuns runs);
// The choices as one rank's own experts are numbered, with the others as none.
Tensor choices_within(Context& context, const Tensor& choices, ExpertRuns runs, int64_t rank);

}  // namespace braid::ops
