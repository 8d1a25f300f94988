#pragma once

#include <set>

#include "checkpoint/safetensors/stored_tensor.h"
#include "model/architectures/builder.h"
#include "model/source/model_source.h"

namespace braid::model {

// PEFT's files put this before every name.
inline const std::string kAdapterKeyPrefix = "base_model.model.";

// A model's files, matched to its layers and checked. No weight has been loaded.
struct Pretrained {
  ModelSource source;
  Json config_json;  // with the overrides
  ModelConfig config;
  Tuning tuning;
  nn::Model model;
  // The base's tensors, with the adapter's over them. A tensor that is not here starts from the seed.
  checkpoint::StoredTensors stored;
  // For each tensor that came from the adapter, its key there.
  std::map<std::string, std::string> adapter_keys;
};

// The files that `options` needs: no weights under `init random`.
ModelSource find_model(const config::Options& options, const Commits& pinned = {});

// The source's own adapter, if it has one.
std::optional<AdapterConfig> read_adapter(const ModelSource& source);

// With its overrides.
ModelConfig config_of(const ModelSource& source);

// `tuning` must have an adapter if the source does.
Pretrained open_pretrained(ModelSource source, Tuning tuning);
// For a plan: the same where the weights' files are at hand, and else with none, by the config alone.
Pretrained outline_pretrained(ModelSource source, Tuning tuning);

// The model again, with its adapters grouped by the strategy's stages, and one rank's share of the experts.
nn::Model regrouped(const Pretrained& pretrained, const Strategy& strategy);

// The tokens that a checkpoint's run trained answers to end with.
std::set<int32_t> stop_ids_of_run(const ModelSource& source);
// The tokens that end an answer: those, the generation config's, the config's and the tokenizer's.
std::set<int32_t> stop_ids(const Pretrained& pretrained, const text::TextFormat* text);

}  // namespace braid::model
