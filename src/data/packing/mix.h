#pragma once

#include "data/dataset.h"
#include "data/row_stream.h"

namespace braid::data {

// One epoch, in which each source has its share of the rows, spread evenly. It is just long enough to hold every row,
// so the sources that fall short are repeated. With no shares, it is the dataset as it is. Says what it did.
Dataset mix_sources(Dataset dataset, const Reading& reading);

}  // namespace braid::data
