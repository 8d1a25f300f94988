#pragma once

#include "model/builder/adapter_config.h"
#include "model/layers/per_layer_inputs.h"
#include "model/layers/router.h"
#include "model/layers/tower.h"

namespace braid::model {

// The suffixes that PEFT gives an adapter's tensors, after the name of the module or parameter.
inline const std::string kLoraASuffix = ".lora_A.weight";
inline const std::string kLoraBSuffix = ".lora_B.weight";
inline const std::string kMagnitudeSuffix = ".lora_magnitude_vector";
// PEFT calls this tensor a delta, but it holds the trained rows themselves.
inline const std::string kTokenRowsSuffix = ".token_adapter.trainable_tokens_delta";

inline bool is_lora_name(std::string_view name) {
  return name.ends_with(kLoraASuffix) || name.ends_with(kLoraBSuffix) || name.ends_with(kMagnitudeSuffix);
}

// The prefix of a served adapter's tensor names.
inline std::string served_prefix(size_t index) {
  return "served." + std::to_string(index) + ".";
}

// How a vision tower is used, if the model's config has one.
struct TowerUse {
  bool is_tuned = false;  // the tuning applies to it too, so its weights may differ from the base's
  ImageLoad load{};
  std::shared_ptr<vision::ImageFeed> feed{};
};

// Which parameters are trainable: those that the adapter names, or without an adapter, all or none.
struct Tuning {
  bool everything = false;
  std::optional<AdapterConfig> adapter;
  QuantType quant_type = QuantType::none;  // the quantisation of the blocks' frozen matrices
  std::vector<AdapterConfig> served{};     // in place of `adapter`: several, of which each request chooses one
  nn::Balancing balancing{};
  std::map<std::string, QuantType> kept_types{};  // of the tensors that are quantised in their file, by name
  // The tables that can stay in their files while they are frozen, by name.
  std::map<std::string, nn::RowReader> tables_in_files{};
  TowerUse tower{};

  // Returns the type in which a frozen matrix is held.
  QuantType type_of(const std::string& name, bool may_quantise) const {
    if (const auto kept = kept_types.find(name); kept != kept_types.end()) return kept->second;
    return may_quantise ? quant_type : QuantType::none;
  }
};

// Returns the tuning of a new LoRA adapter on all the blocks' linear layers, with a lora_alpha of twice its rank.
inline Tuning lora(int64_t rank) {
  const Json fields{{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"r", rank},
                    {"lora_alpha", 2 * rank},
                    {"target_modules", "all-linear"}};
  return {.adapter = AdapterConfig(fields, "lora()")};
}

}  // namespace braid::model
