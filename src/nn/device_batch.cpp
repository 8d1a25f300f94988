#include "nn/device_batch.h"

namespace braid {

DeviceBatch::DeviceBatch(ops::Context& context, const Batch& batch, const ops::RopeFrequencies& rope,
                         std::optional<RandomKey> noise)
    : rows(batch.rows()),
      tokens(context.upload(batch.tokens)),
      angles(ops::rope_angles(context, rope, context.upload(batch.positions))),
      scored_rows(context.upload(batch.scored_rows)),
      targets(context.upload(batch.targets)) {
  for (const Segment& segment : batch.segments) {
    spans.push_back({segment.begin, segment.length, segment.begin, segment.first_position + segment.length});
  }
  if (!noise) return;

  std::vector<int64_t> keys;
  for (const Segment& segment : batch.segments) {
    const RandomKey sample = noise->with(segment.sample);
    for (int64_t i = 0; i < segment.length; ++i) keys.push_back(sample.bits(segment.first_position + i));
  }
  std::vector<int64_t> scored_keys(batch.scored_rows.size());
  std::ranges::transform(batch.scored_rows, scored_keys.begin(), [&](int64_t row) { return keys[row]; });
  row_keys = context.upload(keys);
  scored_row_keys = context.upload(scored_keys);
}

}  // namespace braid
