#pragma once

#include "models/builder.h"

namespace braid {

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;  // transformers'
  void (*read_own_fields)(ConfigReader&, ModelConfig&);
  void (*build)(const ModelConfig&, ModelBuilder&);
  // What transformers assumes where a config is silent, if not derived from the number of heads.
  int64_t default_kv_heads = 0;
  int64_t default_head_size = 0;
};

const Architecture& find_architecture(ConfigReader& reader);

// The strategy decides only which adapters share a group.
Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy = {});

}  // namespace braid
