#pragma once

#include "core/batch.h"
#include "data/dataset.h"

namespace braid {

// Packs rows into few micro-batches of about equal size, each of at most `token_limit` tokens. A row is never cut: a
// longer one runs alone. An opening that all rows of a micro-batch share is there once.
std::vector<Batch> pack(const Dataset& dataset, std::vector<int64_t> rows, int64_t token_limit);

// A micro-batch that needs at least as much memory as any that `pack` can make of `batch_size` rows.
Batch worst_micro_batch(const Dataset& dataset, int64_t batch_size, int64_t token_limit);

}  // namespace braid
