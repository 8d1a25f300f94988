#include "data/packing/mix.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"

namespace braid::data {
namespace {

constexpr int64_t kMostRepeatedRows = 50'000'000;

// Returns draw `index` of `count` from a source: whole passes over its groups, and then an evenly spaced remainder.
int64_t nth_draw(std::span<const int64_t> groups, int64_t index, int64_t count) {
  const int64_t size = std::ssize(groups);
  const int64_t remainder_count = count % size;
  if (index < count - remainder_count) return groups[index % size];
  return groups[index % size * size / remainder_count];
}

}  // namespace

Dataset mix_sources(Dataset dataset, const ReadOptions& reading) {
  const std::vector<double>& shares = reading.shares;
  if (shares.empty()) return dataset;
  const std::vector<std::vector<int64_t>> groups = dataset.groups_by_source();
  double total = 0;
  for (size_t source = 0; source < shares.size(); ++source) {
    if (groups[source].empty())
      throw InputError("data_weights: {} has no row left to train on", reading.sources[source]);
    total = std::max(total, std::ceil(static_cast<double>(groups[source].size()) / shares[source] - 1e-6));
  }
  if (reading.max_samples > 0) total = std::min<double>(total, reading.max_samples);
  if (total > static_cast<double>(dataset.groups() + kMostRepeatedRows)) {
    throw InputError(
        "data_weights: an epoch that holds every row would have {:.0f}; set max_samples, or more even weights", total);
  }

  std::vector<std::pair<double, int64_t>> positioned;  // a position in the epoch, from 0 to 1, and a group
  double shares_so_far = 0;
  for (size_t source = 0; source < shares.size(); ++source) {
    shares_so_far += shares[source];
    const int64_t count = std::llround(total * shares_so_far) - std::ssize(positioned);
    for (int64_t index = 0; index < count; ++index)
      positioned.emplace_back((static_cast<double>(index) + 0.5) / count, nth_draw(groups[source], index, count));
    log::note("By its weight, {} gives {} of an epoch's {:.0f} rows: {:.3g} times its own.", reading.sources[source],
              count, total, static_cast<double>(count) / groups[source].size());
  }
  std::ranges::sort(positioned);
  std::vector<int64_t> mixed(positioned.size());
  std::ranges::transform(positioned, mixed.begin(), &std::pair<double, int64_t>::second);
  return dataset.pick_groups(mixed);
}

}  // namespace braid::data
