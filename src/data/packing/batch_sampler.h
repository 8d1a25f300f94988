#pragma once

#include "base/random.h"
#include "data/dataset.h"

namespace braid::data {

// The sampler, which says what rows each step trains on. It is a function of the seed and the step alone, so a resumed
// run needs no reader state. An epoch's last step may be short; it never borrows from the next epoch.
class BatchSampler {
 public:
  BatchSampler(int64_t rows, int64_t batch_size, bool shuffle, RandomKey seed);

  int64_t steps_per_epoch() const;

  // Steps count from 0.
  std::vector<int64_t> rows_of(int64_t step);

 private:
  int64_t batch_size_;
  bool shuffle_;
  RandomKey seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> epoch_rows_;
};

struct Split {
  Dataset kept;
  Dataset held_out;
};

// Holds out `count` groups of rows, chosen by the seed. Both parts keep file order.
Split split_rows(const Dataset& dataset, int64_t count, RandomKey seed);

}  // namespace braid::data
