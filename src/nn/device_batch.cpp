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

std::vector<int64_t> own_rows_of(const std::vector<int64_t>& values, RowShare share) {
  std::vector<int64_t> own;
  for (int64_t row = share.rank; row < std::ssize(values); row += share.ranks) own.push_back(values[row]);
  return own;
}

}  // namespace

DeviceBatch::DeviceBatch(ops::Context& context, const Batch& batch, Comm& sequence_ranks,
                         const ops::RopeFrequencies& rope, std::optional<RandomKey> noise)
    : sequence(sequence_ranks), all_rows(batch.rows()) {
  const RowShare share = sequence.row_share();
  rows = share.count_of(all_rows);
  tokens = context.upload(own_rows_of(batch.tokens, share));
  angles = ops::rope_angles(context, rope, context.upload(own_rows_of(batch.positions, share)));

  // Each row already has its target, so dividing the rows loses none.
  std::vector<int64_t> own_scored;
  std::vector<int64_t> own_targets;
  for (size_t i = 0; i < batch.scored_rows.size(); ++i) {
    if (!share.has(batch.scored_rows[i])) continue;
    own_scored.push_back(share.own_index(batch.scored_rows[i]));
    if (!batch.targets.empty()) own_targets.push_back(batch.targets[i]);
  }
  scored_rows = context.upload(own_scored);
  targets = context.upload(own_targets);

  std::vector<int64_t> attended;
  const auto attend_to = [&](const Segment& segment) {
    for (int64_t i = 0; i < segment.length; ++i) attended.push_back(segment.begin + i);
  };
  for (const Segment& segment : batch.segments) {
    spans.push_back({segment.begin, segment.length, std::ssize(attended), segment.first_position + segment.length});
    if (segment.prefix >= 0) attend_to(batch.segments[segment.prefix]);
    attend_to(segment);
  }
  if (std::ssize(attended) > all_rows) attended_rows = context.upload(attended);
  if (!noise) return;

  const std::vector<int64_t> keys = own_rows_of(keys_of_rows(batch, *noise), share);
  std::vector<int64_t> scored_keys(own_scored.size());
  std::ranges::transform(own_scored, scored_keys.begin(), [&](int64_t row) { return keys[row]; });
  row_keys = context.upload(keys);
  scored_row_keys = context.upload(scored_keys);
}

}  // namespace braid
