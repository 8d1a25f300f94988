#pragma once

#include <map>
#include <optional>

#include "backend/comm/comm.h"
#include "backend/ops/attention.h"
#include "backend/ops/grouped_matmul.h"
#include "backend/ops/norm.h"
#include "base/random.h"
#include "base/specs/batch.h"

namespace braid::nn {

// Neighbouring rows that have the same served adapter.
struct AdapterRun {
  int adapter;
  int64_t begin;
  int64_t rows;
};

// Where the keys and values of a batch that generates are. Its segments of one token come before the longer ones.
struct CachePlaces {
  Tensor slots;  // of each row's own
  // Of the segments of one token:
  Tensor pages;
  Tensor positions;
  // Of each longer one, with all that came before it:
  std::vector<Tensor> key_slots;
};

// How many tokens cross between this rank and each other expert rank, on their way to the experts.
struct SplitSizes {
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  int64_t received_choices = 0;  // of this rank's experts, by all those
};

// What the host must know of one layer's routing. Forward finds it out, so nothing later waits for the device again.
struct RoutedSizes {
  SplitSizes splits;
  ops::HostCounts ends;  // of the experts' rows
};

// What layers need of a Batch, where they compute. Made once a micro-batch. It has this sequence rank's rows, except
// for attention, which sees all.
struct DeviceBatch {
  // `noise` is the step's key for dropout. Without one there is no dropout.
  DeviceBatch(ops::Context& context, const Batch& batch, comm::Comm& sequence_ranks, const ops::RopeFrequencies& rope,
              std::optional<RandomKey> noise);

  bool is_divided() const { return sequence.size() > 1; }

  // Takes the values of another that generates one token for as many sequences, and keeps its own tensors.
  void refill(ops::Context& context, const DeviceBatch& other) const;

  comm::Comm& sequence;
  int64_t all_rows;
  int64_t rows;
  std::vector<ops::AttentionSpan> spans;
  std::vector<int64_t> prefixes;  // as each span's segment has it
  Tensor tokens;
  Tensor cos_sin;
  Tensor scored_rows;
  Tensor targets;
  std::vector<Label> labels;
  // Those of all sequence ranks, and where among them this one's are.
  std::vector<Label> all_labels;
  std::vector<int64_t> label_places;
  // Where segments share a prefix: the row of each key that the spans count, with the prefix's once for each of them.
  Tensor attended_rows;
  Tensor row_keys;  // dropout's
  Tensor scored_row_keys;
  CachePlaces cache;
  std::vector<AdapterRun> adapter_runs;
  std::vector<AdapterRun> scored_adapter_runs;
  mutable std::map<const void*, RoutedSizes> routed;  // by the layer's experts
};

}  // namespace braid::nn
