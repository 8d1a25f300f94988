#pragma once

#include "data/dataset.h"

// Mismatched rows: one row's prompt, followed by another row's completion. A completion starts at the first label.
namespace braid::data {

// Returns a row for each of `rows`, with its prompt and the completion of the row before it. The first row gets the
// last one's completion. Each is truncated to max_length.
Dataset mismatched_rows(const Dataset& dataset, std::span<const int64_t> rows, int64_t max_length);

// Returns a bound on the length of any mismatched row of the dataset, or 0 if it is empty.
int64_t longest_mismatched_row(const Dataset& dataset, int64_t max_length);

}  // namespace braid::data
