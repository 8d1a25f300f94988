#include "model/hf/adapter_tensors.h"

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/safetensors/safetensors.h"
#include "model/architectures/read_config.h"
#include "model/hf/expert_files.h"
#include "model/hf/fp8_weights.h"
#include "model/hf/tensor_names.h"

namespace braid::model {
namespace {

std::string without_part(std::string key, std::string_view part) {
  if (const size_t at = key.find(part); at != std::string::npos) key.erase(at, part.size());
  return key;
}

// PEFT's wrapper for modules_to_save holds a trained copy and the original, and some files store both under the
// wrapper's names. As in PEFT, a tensor under its plain name takes precedence. The original matters only for a tied
// matrix, whose other use still reads it.
void unwrap_saved_modules(checkpoint::StoredTensors& tensors, const ModelConfig& config) {
  const bool tied = config.tied;
  for (const std::string_view wrapper : {".modules_to_save.default", ".modules_to_save", ".original_module"}) {
    checkpoint::StoredTensors unwrapped;
    std::erase_if(tensors, [&](const auto& entry) {
      const std::string name = without_part(entry.first, wrapper);
      if (name == entry.first) return false;
      if (wrapper != ".original_module") {
        unwrapped[name] = entry.second;
      } else if (tied && name == config.embedding_module() + ".weight") {
        unwrapped[kHeadModule + ".weight"] = entry.second;
      } else if (tied && name == kHeadModule + ".weight") {
        unwrapped[config.embedding_module() + ".weight"] = entry.second;
      }
      return true;
    });
    tensors.merge(unwrapped);
  }
}

// An adapter for a wrapper may have been trained on its text model alone, as AutoModelForCausalLM loads that.
void move_into_wrapper(checkpoint::StoredTensors& tensors, const ModelConfig& config) {
  const std::string alone = "model.";
  const std::string wrapped = config.body_module + ".";
  if (std::ranges::any_of(tensors, [&](const auto& entry) { return entry.first.starts_with(wrapped); })) return;
  for (auto& [name, tensor] : std::exchange(tensors, {}))
    tensors[name.starts_with(alone) ? wrapped + name.substr(alone.size()) : name] = std::move(tensor);
}

checkpoint::StoredTensors read_adapter_tensors(Pretrained& pretrained) {
  const Path path = pretrained.source.adapter / "adapter_model.safetensors";
  checkpoint::StoredTensors in_file;
  for (auto& [key, tensor] : checkpoint::read_safetensors(path)) {
    if (!key.starts_with(kAdapterKeyPrefix))
      throw InputError("{}: the key {} does not start with {}", path, key, kAdapterKeyPrefix);
    // Older PEFT saved the base's values of the trained rows too.
    if (key.find(".trainable_tokens_original") != std::string::npos) continue;
    in_file[key.substr(kAdapterKeyPrefix.size())] = std::move(tensor);
  }
  scale_fp8_weights(in_file, {});
  pretrained.adapter_of_towers = take_towers(in_file, *pretrained.config.architecture);
  rename_to_modules(in_file, *pretrained.config.architecture);
  move_into_wrapper(in_file, pretrained.config);
  unwrap_saved_modules(in_file, pretrained.config);
  fuse_expert_adapters(in_file, pretrained.config, *pretrained.tuning.adapter);
  checkpoint::StoredTensors tensors;
  for (auto& [key, tensor] : in_file) {
    const std::string name = without_part(without_part(key, ".token_adapter.base_layer"), ".base_layer");
    pretrained.adapter_keys[name] = kAdapterKeyPrefix + key;
    tensors[name] = std::move(tensor);
  }
  return tensors;
}

// Whether PEFT gives a tied head the trained rows that the embedding has.
bool ties_token_rows(const AdapterConfig& adapter, const ModelConfig& config) {
  const std::vector<int64_t> head_ids = adapter.token_ids(kHeadModule);
  return head_ids.empty() || head_ids == adapter.token_ids(config.embedding_module());
}

}  // namespace

Json with_modules_in_wrapper(Json adapter_config, const Json& model_config) {
  if (&text_section(model_config) == &model_config) return adapter_config;
  ConfigReader reader(model_config, "config.json");
  const std::string blocks = std::string(find_architecture(reader).text_module) + ".layers.";
  const std::string alone = "model.layers.";
  for (const char* key : {"target_modules", "exclude_modules", "target_parameters", "modules_to_save"}) {
    if (!adapter_config.value(key, Json()).is_array()) continue;
    for (Json& name : adapter_config[key]) {
      if (name.is_string() && name.get<std::string>().starts_with(alone))
        name = blocks + name.get<std::string>().substr(alone.size());
    }
  }
  return adapter_config;
}

// PEFT trains separate copies of a tied matrix, and leaves unchanged the one that modules_to_save does not name.
void lay_adapter_over_base(Pretrained& pretrained) {
  const std::string embedding = pretrained.config.embedding_module() + ".weight";
  const std::string head = kHeadModule + ".weight";
  const AdapterConfig& adapter = *pretrained.tuning.adapter;
  checkpoint::StoredTensors& stored = pretrained.stored;
  checkpoint::StoredTensors own = read_adapter_tensors(pretrained);
  const bool rows_are_tied = ties_token_rows(adapter, pretrained.config);
  const bool may_untie = pretrained.config.tied && (own.contains(embedding) || own.contains(head) || !rows_are_tied);
  if (may_untie) {
    // If modules_to_save names neither, the adapter's embedding is loaded into the one matrix that both use.
    const bool copies = adapter.saves(pretrained.config.embedding_module()) || adapter.saves(kHeadModule);
    const checkpoint::StoredTensors& shared = !copies && own.contains(embedding) ? own : stored;
    if (shared.contains(embedding)) stored[head] = shared.at(embedding);
  }
  own.merge(stored);
  stored = std::move(own);
  const auto drop = [&](const std::string& name) {
    stored.erase(name);
    pretrained.adapter_keys.erase(name);
  };
  if (pretrained.config.tied && rows_are_tied) drop(kHeadModule + kTokenRowsSuffix);
  if (!may_untie) return;
  if (rows_are_tied && stored.contains(head) && stored.contains(embedding) &&
      checkpoint::same_values(stored[head], stored[embedding])) {
    drop(head);
  } else {
    log::note("The adapter's embedding and head differ, so the model is untied.");
    pretrained.config.tied = false;
  }
}

std::string key_of_carried_tensor(const Pretrained& pretrained, const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.'));
  if (pretrained.tuning.adapter->token_ids(module).empty()) return pretrained.adapter_keys.at(name);
  return kAdapterKeyPrefix + module + ".token_adapter.base_layer.weight";
}

}  // namespace braid::model
