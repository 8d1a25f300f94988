#pragma once

#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::model {

// Makes a stored embedding or LM head read as one of at least `rows` rows, in which each of `new_ids` has the mean of
// the rows before the first of them.
void add_mean_rows(checkpoint::StoredTensor& table, const std::vector<int64_t>& new_ids, int64_t rows);

}  // namespace braid::model
