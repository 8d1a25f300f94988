#pragma once

#include <optional>

#include "base/specs/strategy.h"

namespace braid::engine {

// How a model and its steps are spread over ranks and memory tiers. The fields are named after their options. The
// planner chooses those that are unset; without it they take their simplest value, which is usually off.
struct LayoutConfig {
  std::optional<int64_t> zero{};
  std::optional<int64_t> shard_size{};
  std::optional<int64_t> zero_hpz_partition_size{};
  std::optional<int64_t> pipeline_stages{};
  std::optional<int64_t> pipeline_interleave{};
  std::optional<int64_t> sequence_parallel{};
  std::optional<int64_t> expert_parallel{};
  std::optional<int64_t> micro_batch_tokens{};

  std::optional<bool> recompute{};
  std::optional<int64_t> recompute_blocks{};
  std::optional<bool> recompute_attention{};
  std::optional<bool> tiled_mlp{};
  std::optional<bool> tiled_vocabulary{};

  // Tier::device rules offloading out.
  std::optional<Tier> offload_activations{};
  std::optional<Tier> offload_optimizer{};
  std::optional<Tier> offload_params{};

  std::optional<int64_t> max_sequences{};
  std::optional<bool> gather_for_generation{};

  // ZeRO++ quantises the collectives. That is lossy, so the planner never turns it on.
  bool zero_quantized_weights = false;
  bool zero_quantized_gradients = false;

  bool offloads_to(Tier tier) const {
    return offload_activations == tier || offload_optimizer == tier || offload_params == tier;
  }
};

// What a training step computes, whatever its layout.
struct StepConfig {
  Scoring scoring{};
  bool keeps_reference = false;  // keep a frozen copy of the initial trainable tensors

  // Any other value of these is lossy.
  DType gradient_type = DType::f32;
  MomentType moment_type = MomentType::f32;
  bool cce_filter = false;
};

}  // namespace braid::engine
