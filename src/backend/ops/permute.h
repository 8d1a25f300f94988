#pragma once

#include "backend/device/context.h"

// MoE dispatch and combine: sorts tokens by the groups that they chose, such as experts or ranks, and back. No function
// here waits for the device.
namespace braid::ops {

// Has a row for each choice, sorted by group and then by token. The indices are `picks` for sum_picked_rows.
struct Permutation {
  Tensor choice_of_row;  // [rows, 1], into the flattened choices
  Tensor token_of_row;   // [rows, 1]
  Tensor row_of_choice;  // [tokens, choices of each]
  Tensor ends;           // the end of each group's rows, in int32
};

// A choice equal to `groups` means no choice, and there are at most `most_choices` real ones. Each group is padded to a
// multiple of `granule` with rows that have no token, and more padding may follow the last group.
Permutation permute(Context& context, const Tensor& choices, int64_t groups, int64_t most_choices, int64_t granule = 1);

// For each row of `picks`, sums the table rows that it indexes. Negative indices are skipped. With a permutation's
// indices this does both dispatch and combine, and each is the other's backward.
Tensor sum_picked_rows(Context& context, const Tensor& table, const Tensor& picks);

// Experts partitioned across ranks in equal, contiguous ranges. A choice equal to `experts` means no choice.
struct ExpertPartition {
  int64_t experts;
  int64_t ranks;
};
struct RankChoices {
  Tensor ranks;   // [tokens, ranks]: each rank that has one of the token's experts, once
  Tensor counts;  // [ranks, 2]: the number of tokens, and of choices, that go to each rank
};
RankChoices choose_ranks(Context& context, const Tensor& choices, ExpertPartition runs);
// Renumbers the choices to one rank's local expert indices. Choices of other ranks' experts become "no choice".
Tensor choices_within(Context& context, const Tensor& choices, ExpertPartition runs, int64_t rank);

}  // namespace braid::ops
