#pragma once

#include <map>
#include <optional>

#include "backend/comm/comm.h"
#include "backend/ops/attention.h"
#include "backend/ops/grouped_matmul.h"
#include "backend/ops/norm.h"
#include "backend/ops/recurrent_spans.h"
#include "base/random.h"
#include "base/specs/batch.h"
#include "model/layers/batch_images.h"

namespace braid::nn {

// Consecutive tokens that use the same served adapter.
struct AdapterRun {
  int adapter;
  int64_t begin;
  int64_t rows;
};

// Consecutive segments that attend in one call. Attention's kernels take each segment's keys side by side, so those
// that lie elsewhere, in a shared prefix or in the KV cache, are copied for the call.
struct AttentionCall {
  int64_t first_row = 0;
  int64_t rows = 0;
  std::vector<ops::AttentionSpan> spans{};  // counted from the first row, and within the copy
  Tensor key_rows{};                        // the token or the cache slot of each key; undefined if none is copied

  Tensor rows_in(const Tensor& all) const { return all.narrow(0, first_row, rows); }
};

// Returns how many keys a prefill's call may copy, unless a single segment has more. Only a GPU gains from fewer calls.
inline int64_t prefill_keys_at_once(const ops::Context& context) {
  return context.device().is_cpu() ? 0 : 32768;
}

// Where a generation batch's keys and values are in the KV cache. Decode segments (of one token) come before prefill
// segments. Positions count from a sequence's first page that the cache still has, since attention depends only on
// their differences.
struct CachePlaces {
  Tensor slots;  // the slot that each token writes to
  Tensor pages;  // this and the next are for the decode segments
  Tensor positions;
  std::vector<AttentionCall> prefills;
  Tensor recurrent_spans;  // on a GPU, the spans with their slots of recurrent states
};

// The all-to-all split sizes: how many tokens this rank sends to and receives from each expert-parallel rank.
struct SplitSizes {
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  int64_t received_choices = 0;  // how often the received tokens choose one of this rank's experts
};

// The routing sizes of one MoE layer that the host needs. Forward stores them, so that recomputation and backward do
// not synchronise with the device again.
struct RoutedSizes {
  SplitSizes splits;
  ops::HostCounts ends;  // where each expert's tokens end, once sorted by expert
};

// The device-side form of a Batch, built once per micro-batch. A row is one token. The tensors cover only this
// sequence-parallel rank's tokens, except those for mixers, which cover all.
struct DeviceBatch {
  // `step_noise` is the step's key for dropout. Without one there is no dropout.
  DeviceBatch(ops::Context& context, const Batch& batch, comm::Comm& sequence_ranks,
              std::span<const RopeFrequencies> ropes, std::optional<RandomKey> step_noise);

  bool is_divided() const { return sequence.size() > 1; }
  const CachePlaces& cache_for(int64_t window) const { return window > 0 && sliding_cache ? *sliding_cache : cache; }
  ops::RecurrentSpans recurrent() const { return {recurrent_spans, cache.recurrent_spans}; }

  // The backward of selecting `scored_rows`.
  Tensor spread_scored_rows(ops::Context& context, const Tensor& gradient) const;

  // Copies the values of another decode batch with the same number of sequences into this one's existing tensors.
  void refill(ops::Context& context, const DeviceBatch& other) const;

  comm::Comm& sequence;
  int64_t all_rows;
  int64_t rows;
  std::vector<ops::AttentionSpan> spans;    // one for each segment
  std::vector<std::vector<int64_t>> paths;  // each segment's Batch::path_to()
  std::vector<kernels::RecurrentSpan> recurrent_spans;
  Tensor tokens;
  std::vector<Tensor> cos_sin;  // for each of the model's RoPE tables
  Tensor scored_rows;
  Tensor targets;
  std::vector<Label> labels;
  // The labels of all sequence-parallel ranks, and the indices of this rank's among them.
  std::vector<Label> all_labels;
  std::vector<int64_t> label_places;
  std::vector<AttentionCall> attention_calls;  // in training and scoring
  Tensor row_keys;                             // each token's random key for dropout
  Tensor scored_row_keys;
  std::optional<RandomKey> noise;
  std::vector<ViewRows> views;
  Tensor ahead_in_views;  // how many later tokens of its own view each token has; undefined with no image
  CachePlaces cache;
  std::optional<CachePlaces> sliding_cache;  // set if the sliding layers have pages of their own
  std::vector<AdapterRun> adapter_runs;
  std::vector<AdapterRun> scored_adapter_runs;
  mutable std::map<const void*, RoutedSizes> routed;  // keyed by the address of the layer's Experts
};

}  // namespace braid::nn
