#pragma once

#include <set>

#include "checkpoint/safetensors/stored_tensor.h"
#include "model/builder/builder.h"
#include "model/source/model_source.h"

namespace braid::model {

// The prefix of every key in PEFT's files.
inline const std::string kAdapterKeyPrefix = "base_model.model.";

// A model's files, matched to its layers and checked. No weight has been loaded.
struct Pretrained {
  ModelSource source;
  Json config_json;  // with the overrides applied
  ModelConfig config;
  Tuning tuning;
  nn::Model model;
  // The base's tensors, overlaid with the adapter's. A tensor that is missing here is initialised from the seed.
  checkpoint::StoredTensors stored;
  // The tensors of a wrapper's towers, under the names that the base's and the adapter's files give them.
  checkpoint::StoredTensors towers{};
  checkpoint::StoredTensors adapter_of_towers{};
  // For each tensor that came from the adapter, its key in the adapter's file.
  std::map<std::string, std::string> adapter_keys;
};

// Finds or downloads the files that `request` needs. With a random seed, that excludes the weights.
ModelSource find_model(const ModelRequest& request, const Commits& pinned = {});

// The source's own adapter, if it has one.
std::optional<AdapterConfig> read_adapter(const ModelSource& source);

// Returns the source's config with its overrides applied.
ModelConfig config_of(const ModelSource& source);

// `tuning` must have an adapter if the source does.
Pretrained open_pretrained(ModelSource source, Tuning tuning);
// For planning: the same as open_pretrained if the weight files are present, and otherwise built from the config alone.
Pretrained open_for_planning(ModelSource source, Tuning tuning);

// Throws unless the stored tensors are those that the model has, in its shapes.
void match_tensors(const Pretrained& pretrained);

// Throws if the config asks for a kind of dropout that is not implemented. That matters only in training.
void refuse_training_noise(const Pretrained& pretrained);

// Rebuilds the model with its adapters grouped by the strategy's stages, and with one rank's share of the experts.
nn::Model regrouped(const Pretrained& pretrained, const Strategy& strategy);

// The token ids that a checkpoint's run trained completions to end with.
std::set<int32_t> stop_ids_of_run(const ModelSource& source);
// All the ids that end a completion: those of the run, the generation config, the config and the tokenizer.
std::set<int32_t> stop_ids(const Pretrained& pretrained, const text::TextFormat* text);

}  // namespace braid::model
