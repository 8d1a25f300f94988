#include "nn/device_batch.h"

namespace braid {
namespace {

// A function of the step and of the text up to each token, so it is the same however rows are packed or shared.
std::vector<int64_t> keys_of_rows(const Batch& batch, RandomKey noise) {
  std::vector<int64_t> keys(batch.rows());
  for (const Segment& segment : batch.segments) {
    uint64_t key =
        segment.prefix < 0 ? noise.bits(0) : keys[batch.segments[segment.prefix].begin + segment.first_position - 1];
    for (int64_t row = segment.begin; row < segment.begin + segment.length; ++row) {
      keys[row] = key = RandomKey(key).bits(batch.tokens[row]);
    }
  }
  return keys;
}

}  // namespace

DeviceBatch::DeviceBatch(ops::Context& context, const Batch& batch, const ops::RopeFrequencies& rope,
                         std::optional<RandomKey> noise)
    : rows(batch.rows()),
      tokens(context.upload(batch.tokens)),
      angles(ops::rope_angles(context, rope, context.upload(batch.positions))),
      scored_rows(context.upload(batch.scored_rows)),
      targets(context.upload(batch.targets)) {
  std::vector<int64_t> attended;
  const auto attend_to = [&](const Segment& segment) {
    for (int64_t i = 0; i < segment.length; ++i) attended.push_back(segment.begin + i);
  };
  for (const Segment& segment : batch.segments) {
    spans.push_back({segment.begin, segment.length, std::ssize(attended), segment.first_position + segment.length});
    if (segment.prefix >= 0) attend_to(batch.segments[segment.prefix]);
    attend_to(segment);
  }
  if (std::ssize(attended) > rows) attended_rows = context.upload(attended);
  if (!noise) return;

  const std::vector<int64_t> keys = keys_of_rows(batch, *noise);
  std::vector<int64_t> scored_keys(batch.scored_rows.size());
  std::ranges::transform(batch.scored_rows, scored_keys.begin(), [&](int64_t row) { return keys[row]; });
  row_keys = context.upload(keys);
  scored_row_keys = context.upload(scored_keys);
}

}  // namespace braid
