#include "data/packing/order.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/arithmetic.h"

namespace braid::data {
namespace {

// Not std::shuffle, whose result differs between standard libraries.
void shuffle(std::vector<int64_t>& rows, RandomKey key) {
  for (size_t i = rows.size(); i > 1; --i) std::swap(rows[i - 1], rows[key.bits(i) % i]);
}

}  // namespace

Order::Order(int64_t rows, int64_t batch_size, bool shuffle, RandomKey seed)
    : batch_size_(batch_size), shuffle_(shuffle), seed_(seed.with("order")), epoch_rows_(rows) {}

int64_t Order::steps_per_epoch() const {
  return ceil_div(std::ssize(epoch_rows_), batch_size_);
}

std::vector<int64_t> Order::rows_of(int64_t step) {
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
  std::array<std::vector<int64_t>, 2> sides;
  for (int64_t group = 0; group < dataset.groups(); ++group) sides[places[group] < count ? 1 : 0].push_back(group);
  return {dataset.pick_groups(sides[0]), dataset.pick_groups(sides[1])};
}

}  // namespace braid::data
