#include "model/layers/device_batch.h"

#include "backend/ops/rows.h"
#include "base/error.h"

namespace braid::nn {
namespace {

// A token's dropout key depends only on the step and on the text up to that token, so packing and prefix sharing do not
// change it.
std::vector<int64_t> dropout_keys(const Batch& batch, RandomKey noise) {
  std::vector<int64_t> keys(batch.rows());
  for (const Segment& segment : batch.segments) {
    uint64_t key = noise.bits(0);
    if (segment.prefix >= 0)
      key = keys[batch.segments[segment.prefix].begin + batch.segments[segment.prefix].length - 1];
    for (int64_t row = segment.begin; row < segment.begin + segment.length; ++row) {
      key = RandomKey(key).bits(batch.tokens[row]);
      keys[row] = key;
    }
  }
  return keys;
}

// Returns the length of each token's whole sequence.
std::vector<int64_t> sequence_lengths(const Batch& batch) {
  std::vector<int64_t> lengths;
  for (const Segment& segment : batch.segments)
    lengths.insert(lengths.end(), segment.length,
                   std::max(segment.sequence_length, segment.first_position + segment.length));
  return lengths;
}

std::vector<int64_t> own_rows_of(const std::vector<int64_t>& values, TokenShard share) {
  std::vector<int64_t> own;
  for (int64_t row = share.rank; row < std::ssize(values); row += share.ranks) own.push_back(values[row]);
  return own;
}

void add_slots(std::vector<int64_t>& slots, const Segment& segment, int64_t from_position) {
  for (int64_t position = from_position; position < segment.first_position + segment.length; ++position)
    slots.push_back(segment.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
}

// Divides the segments from `first` on into calls that copy at most `most_keys` keys, unless one segment has more.
// add_keys(rows, segment) appends where the keys of a segment's whole sequence are.
std::vector<AttentionCall> calls_with_copies(ops::Context& context, const Batch& batch, size_t first, int64_t most_keys,
                                             const auto& add_keys) {
  std::vector<AttentionCall> calls;
  for (size_t index = first; index < batch.segments.size();) {
    AttentionCall& call = calls.emplace_back(AttentionCall{.first_row = batch.segments[index].begin});
    std::vector<int64_t> key_rows;
    for (; index < batch.segments.size(); ++index) {
      const Segment& segment = batch.segments[index];
      const int64_t keys = segment.first_position + segment.length;
      if (!key_rows.empty() && std::ssize(key_rows) + keys > most_keys) break;
      call.spans.push_back({call.rows, segment.length, std::ssize(key_rows), keys});
      call.rows += segment.length;
      add_keys(key_rows, index);
    }
    call.key_rows = context.upload(key_rows);
  }
  return calls;
}

// However many rows share a prefix, a call copies at most twice as many keys as the batch has tokens.
std::vector<AttentionCall> calls_with_prefixes(ops::Context& context, const Batch& batch) {
  return calls_with_copies(context, batch, 0, 2 * batch.rows(), [&](std::vector<int64_t>& key_rows, int64_t segment) {
    for (const int64_t index : batch.path_to(segment)) {
      for (int64_t i = 0; i < batch.segments[index].length; ++i) key_rows.push_back(batch.segments[index].begin + i);
    }
  });
}

CachePlaces cache_places(ops::Context& context, const Batch& batch) {
  CachePlaces places;
  std::vector<int64_t> slots;
  std::vector<int64_t> positions;
  size_t most_pages = 0;
  for (const Segment& segment : batch.segments) {
    add_slots(slots, segment, segment.first_position);
    if (segment.length > 1) continue;
    positions.push_back(segment.first_position);
    most_pages = std::max(most_pages, segment.pages.size());
  }
  places.prefills = calls_with_copies(context, batch, positions.size(), prefill_keys_at_once(context),
                                      [&](std::vector<int64_t>& key_slots, int64_t segment) {
                                        expect(batch.segments[segment].length > 1, "segments of one token come first");
                                        add_slots(key_slots, batch.segments[segment], 0);
                                      });
  std::vector<int32_t> pages(positions.size() * most_pages, kScratchPage);
  for (size_t row = 0; row < positions.size(); ++row)
    std::ranges::copy(batch.segments[row].pages, &pages[row * most_pages]);
  places.slots = context.upload(slots);
  places.pages = context.upload(pages).view({std::ssize(positions), static_cast<int64_t>(most_pages)});
  places.positions = context.upload(positions);
  return places;
}

bool has_sliding_pages(const Segment& segment) {
  return !segment.sliding.pages.empty();
}

// Returns the segments as the sliding layers see them: as if each sequence began at the first page that they keep.
Batch within_windows(const Batch& batch) {
  Batch seen;
  for (const Segment& segment : batch.segments) {
    seen.segments.push_back({.begin = segment.begin,
                             .length = segment.length,
                             .first_position = segment.first_position - segment.sliding.first * kPageTokens,
                             .pages = has_sliding_pages(segment) ? segment.sliding.pages : segment.pages});
  }
  return seen;
}

void copy_decode_places(ops::Context& context, const CachePlaces& from, const CachePlaces& to) {
  ops::copy(context, from.slots, to.slots);
  ops::copy(context, from.pages, to.pages.narrow(1, 0, from.pages.size(1)));
  ops::copy(context, from.positions, to.positions);
}

void add_run(std::vector<AdapterRun>& runs, AdapterRun run) {
  if (run.rows == 0) return;
  if (!runs.empty() && runs.back().adapter == run.adapter && runs.back().begin + runs.back().rows == run.begin) {
    runs.back().rows += run.rows;
  } else {
    runs.push_back(run);
  }
}

}  // namespace

DeviceBatch::DeviceBatch(ops::Context& context, const Batch& batch, comm::Comm& sequence_ranks,
                         std::span<const RopeFrequencies> ropes, std::optional<RandomKey> step_noise)
    : sequence(sequence_ranks), all_rows(batch.rows()) {
  const TokenShard share = sequence.token_shard();
  rows = share.count_of(all_rows);
  tokens = context.upload(own_rows_of(batch.tokens, share));
  const std::vector<int64_t> positions = own_rows_of(batch.positions, share);
  const std::vector<int64_t> lengths = own_rows_of(sequence_lengths(batch), share);
  for (const RopeFrequencies& rope : ropes) {
    cos_sin.push_back(ops::rope_cos_sin(
        context, rope, rope.axes.empty() ? positions : positions_on_three_axes(batch, share), lengths));
  }
  views = view_rows_of(batch, share);
  if (const std::vector<int64_t> ahead = tokens_ahead_in_views(batch); !ahead.empty())
    ahead_in_views = context.upload(ahead);

  // Each token already has its target, so splitting the tokens across ranks loses no label at a boundary.
  std::vector<int64_t> own_scored;
  std::vector<int64_t> own_targets;
  for (size_t i = 0; i < batch.scored_rows.size(); ++i) {
    if (!share.has(batch.scored_rows[i])) continue;
    own_scored.push_back(share.own_index(batch.scored_rows[i]));
    label_places.push_back(static_cast<int64_t>(i));
    if (!batch.targets.empty()) own_targets.push_back(batch.targets[i]);
  }
  scored_rows = context.upload(own_scored);
  targets = context.upload(own_targets);
  labels = batch.labels(share);
  all_labels = batch.labels();

  for (const Segment& segment : batch.segments) {
    paths.push_back(batch.path_to(std::ssize(spans)));
    spans.push_back({segment.begin, segment.length, segment.begin, segment.first_position + segment.length});
    recurrent_spans.push_back({segment.begin, segment.length, segment.prefix, segment.state_from, segment.state_to});
  }
  const bool has_prefixes = std::ranges::any_of(batch.segments, [](const Segment& one) { return one.prefix >= 0; });
  if (has_prefixes) {
    attention_calls = calls_with_prefixes(context, batch);
  } else {
    attention_calls.push_back({.rows = all_rows, .spans = spans});
  }
  if (!batch.segments.empty() && !batch.segments[0].pages.empty()) {
    cache = cache_places(context, batch);
    cache.recurrent_spans = recurrent().uploaded(context).on_device;
    if (std::ranges::any_of(batch.segments, has_sliding_pages))
      sliding_cache = cache_places(context, within_windows(batch));
  }
  const auto scored_before = [&](int64_t row) {
    return std::ranges::lower_bound(batch.scored_rows, row) - batch.scored_rows.begin();
  };
  for (const Segment& segment : batch.segments) {
    if (segment.adapter == 0) continue;
    const int64_t first_scored = scored_before(segment.begin);
    add_run(adapter_runs, {segment.adapter, segment.begin, segment.length});
    add_run(scored_adapter_runs,
            {segment.adapter, first_scored, scored_before(segment.begin + segment.length) - first_scored});
  }
  noise = step_noise;
  if (!noise) return;

  const std::vector<int64_t> keys = own_rows_of(dropout_keys(batch, *noise), share);
  std::vector<int64_t> scored_keys(own_scored.size());
  std::ranges::transform(own_scored, scored_keys.begin(), [&](int64_t row) { return keys[row]; });
  row_keys = context.upload(keys);
  scored_row_keys = context.upload(scored_keys);
}

Tensor DeviceBatch::spread_scored_rows(ops::Context& context, const Tensor& gradient) const {
  Tensor spread = context.activations({rows, gradient.size(1)});
  ops::scatter_rows(context, gradient, scored_rows, {spread});
  return spread;
}

void DeviceBatch::refill(ops::Context& context, const DeviceBatch& other) const {
  ops::copy(context, other.tokens, tokens);
  for (size_t table = 0; table < cos_sin.size(); ++table) ops::copy(context, other.cos_sin[table], cos_sin[table]);
  expect(other.sliding_cache.has_value() == sliding_cache.has_value(), "a refill has the same page tables");
  copy_decode_places(context, other.cache, cache);
  if (sliding_cache) copy_decode_places(context, *other.sliding_cache, *sliding_cache);
  if (cache.recurrent_spans.defined()) ops::copy(context, other.cache.recurrent_spans, cache.recurrent_spans);
}

}  // namespace braid::nn
