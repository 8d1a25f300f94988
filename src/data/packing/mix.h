#pragma once

#include "data/dataset.h"
#include "data/row_stream.h"

namespace braid::data {

// Returns one epoch in which each source has its weighted share of the rows, spread evenly. The epoch is just long
// enough to hold every row, so sources that fall short are repeated. With no shares, returns the dataset unchanged.
// Logs each source's row count.
Dataset mix_sources(Dataset dataset, const ReadOptions& reading);

}  // namespace braid::data
