#pragma once

#include "models/config_reader.h"
#include "ops/norm.h"

namespace braid {

struct Architecture;

// The part of a config.json that decides the mathematics.
struct ModelConfig {
  const Architecture* architecture = nullptr;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t vocabulary = 0;
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  std::vector<int64_t> windows;  // each layer's; 0 for none
  ops::RopeFrequencies rope;
  double norm_epsilon = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool tied = false;
  int64_t padding_id = -1;
  double init_deviation = 0;
  double attention_dropout = 0;
};

// A config with `overrides` applied, and without the fields that were derived from those they replace.
Json overridden(Json config, const Json& overrides);

// An unknown architecture, or a field that changes the mathematics and is not implemented, is refused by name.
ModelConfig read_model_config(ConfigReader& reader);

}  // namespace braid
