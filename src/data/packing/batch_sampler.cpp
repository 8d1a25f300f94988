#include "data/packing/batch_sampler.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace braid::data {
namespace {

// A Fisher-Yates shuffle. std::shuffle's result differs between standard libraries.
void shuffle(std::vector<int64_t>& rows, RandomKey key) {
  for (size_t i = rows.size(); i > 1; --i) std::swap(rows[i - 1], rows[key.bits(i) % i]);
}

}  // namespace

BatchSampler::BatchSampler(int64_t rows, int64_t batch_size, bool shuffle, RandomKey seed)
    : batch_size_(batch_size), shuffle_(shuffle), seed_(seed.with("order")), epoch_rows_(rows) {}

int64_t BatchSampler::steps_per_epoch() const {
  return ceil_div(std::ssize(epoch_rows_), batch_size_);
}

std::vector<int64_t> BatchSampler::rows_of(int64_t step) {
  if (const int64_t epoch = step / steps_per_epoch(); epoch != epoch_) {
    epoch_ = epoch;
    std::iota(epoch_rows_.begin(), epoch_rows_.end(), 0);
    if (shuffle_) shuffle(epoch_rows_, seed_.with(epoch));
  }
  const int64_t begin = step % steps_per_epoch() * batch_size_;
  return {epoch_rows_.begin() + begin, epoch_rows_.begin() + std::min(begin + batch_size_, std::ssize(epoch_rows_))};
}

Split split_rows(const Dataset& dataset, int64_t count, RandomKey seed) {
  std::vector<int64_t> places(dataset.groups());
  std::iota(places.begin(), places.end(), 0);
  shuffle(places, seed.with("split"));
  std::vector<int64_t> kept;
  std::vector<int64_t> held_out;
  for (int64_t group = 0; group < dataset.groups(); ++group) {
    if (places[group] < count) {
      held_out.push_back(group);
    } else {
      kept.push_back(group);
    }
  }
  return {.kept = dataset.pick_groups(kept), .held_out = dataset.pick_groups(held_out)};
}

}  // namespace braid::data
