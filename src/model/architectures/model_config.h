#pragma once

#include "backend/ops/norm.h"
#include "backend/ops/routing.h"
#include "model/architectures/config_reader.h"
#include "model/layers/latent_attention.h"

namespace braid::model {

struct Architecture;

// The config of a model's MoE layers.
struct MoeConfig {
  std::vector<bool> in_layer;
  ops::RoutingRule rule;  // has 0 experts in a dense model
  int64_t intermediate = 0;
  bool has_bias = false;           // whether the router has a bias that affects the choice of experts
  double balance_coefficient = 0;  // the load-balancing loss coefficient in the model's config
  // The shared expert, which every token goes through, if there is one.
  std::string shared_module;
  int64_t shared_intermediate = 0;
  bool shared_is_gated = false;

  explicit operator bool() const { return std::ranges::count(in_layer, true) > 0; }
};

// The part of a config.json that determines what the model computes.
struct ModelConfig {
  const Architecture* architecture = nullptr;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t vocabulary = 0;
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  std::vector<int64_t> windows;  // each layer's sliding window, or 0 for none
  std::vector<bool> rotates;     // whether each layer has RoPE
  ops::RopeFrequencies rope;
  double norm_epsilon = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool tied = false;
  int64_t padding_id = -1;
  double init_deviation = 0;
  double attention_dropout = 0;
  double router_jitter = 0;
  MoeConfig moe;
  std::optional<nn::LatentSizes> latent;  // set for latent attention (MLA); head_size is then the RoPE part's size
  int64_t skipped_layers = 0;             // extra layers in the files after the last: DeepSeek's multi-token head
  Shape fp8_block;                        // the rows and columns that share a scale, if the stored matrices are fp8
};

// Returns the config with `overrides` applied, and without the fields that were derived from overridden ones.
Json overridden(Json config, const Json& overrides);

// An unknown architecture, or an unimplemented field that changes what the model computes, is an error that names it.
ModelConfig read_model_config(ConfigReader& reader);

}  // namespace braid::model
