#include "data/packing.h"

#include <algorithm>
#include <numeric>

#include <gtest/gtest.h>

#include "core/random.h"

namespace braid {
namespace {

TEST(Pack, HoldsEachRowOnceAndWholeWithinTheLimit) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomKey random(seed);
    const int64_t limit = 1 + random.bits(0) % 200;
    std::vector<int64_t> rows(1 + random.bits(1) % 30);
    std::iota(rows.begin(), rows.end(), 0);
    Dataset dataset;
    for (const int64_t row : rows) {
      const std::vector<int32_t> tokens(2 + random.bits(2 + row) % 90, static_cast<int32_t>(row));
      dataset.add({tokens, tokens}, "");
    }

    std::vector<int64_t> packed;
    for (const Batch& batch : pack(dataset, rows, limit)) {
      EXPECT_TRUE(batch.segments.size() == 1 || (batch.rows() > 0 && batch.rows() <= limit));
      EXPECT_LE(batch.rows(), worst_micro_batch(dataset, dataset.size(), limit).rows());
      for (const Segment& segment : batch.segments) {
        EXPECT_EQ(std::ranges::count(batch.tokens, segment.sample), std::ssize(dataset[segment.sample].tokens));
        EXPECT_EQ(batch.positions[segment.begin], 0);
        packed.push_back(segment.sample);
      }
      // No row's last token is asked to predict its neighbour's first.
      for (size_t i = 0; i < batch.targets.size(); ++i) EXPECT_EQ(batch.tokens[batch.scored_rows[i]], batch.targets[i]);
    }
    std::ranges::sort(packed);
    EXPECT_EQ(packed, rows);
  }
}

}  // namespace
}  // namespace braid
