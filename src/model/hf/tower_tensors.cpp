#include "model/hf/tower_tensors.h"

#include "base/hash.h"
#include "base/log.h"
#include "model/architectures/read_config.h"
#include "model/hf/tensor_names.h"

namespace braid::model {
namespace {

checkpoint::StoredTensors of_vision_tower(checkpoint::StoredTensors tensors, const ModelConfig& config) {
  std::erase_if(tensors, [&](const auto& entry) { return !is_in_vision_tower(config, entry.first); });
  rename_to_modules(tensors, *config.architecture);
  return tensors;
}

void take_adapter_of_tower(Pretrained& pretrained) {
  const ModelConfig& config = pretrained.config;
  for (auto& [name, tensor] : of_vision_tower(pretrained.adapter_of_towers, config)) {
    pretrained.adapter_keys[name] = kAdapterKeyPrefix + name;
    pretrained.stored[name] = std::move(tensor);
  }
  std::erase_if(pretrained.adapter_of_towers,
                [&](const auto& entry) { return is_in_vision_tower(config, entry.first); });
}

// A tuned tower is exported from the model. Only its stored constants, such as clamps' bounds, still pass through.
void stop_passing_through(Pretrained& pretrained) {
  std::set<std::string> constants;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (group.exact) constants.insert(name_in_files(tensor.name, *pretrained.config.architecture));
    }
  }
  std::erase_if(pretrained.towers, [&](const auto& entry) {
    return is_in_vision_tower(pretrained.config, entry.first) && !constants.contains(entry.first);
  });
}

}  // namespace

bool is_in_vision_tower(const ModelConfig& config, std::string_view name) {
  return std::ranges::any_of(config.architecture->vision_modules,
                             [&](const std::string& module) { return holds_module(module, name); });
}

bool adapts_tower(const Pretrained& pretrained) {
  // Training on text leaves a tower's lora_B at zero.
  return std::ranges::any_of(pretrained.adapter_of_towers, [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    return is_in_vision_tower(pretrained.config, name) && !name.ends_with(kLoraASuffix) &&
           (!name.ends_with(kLoraBSuffix) || tensor.read_all().any().template item<bool>());
  });
}

Pretrained with_tower(const Pretrained& pretrained, const ImageLoad& load, bool trains) {
  const auto& [source, config_json, config, tuning, model, stored, towers, adapter_of_towers, adapter_keys] =
      pretrained;
  Pretrained seeing{source, config_json, config, tuning, {}, stored, towers, adapter_of_towers, adapter_keys};
  source.images->required();
  seeing.config.tower = read_tower(config_json, source.base / "config.json");
  const bool is_tuned = trains || tuning.tower.is_tuned || adapts_tower(pretrained);
  seeing.tuning.tower = {
      .is_tuned = is_tuned, .load = load, .feed = std::make_shared<vision::ImageFeed>(source.images)};
  seeing.stored.merge(of_vision_tower(towers, config));
  if (is_tuned) take_adapter_of_tower(seeing);
  seeing.model = regrouped(seeing, {});
  // A plan may have no weights to check.
  if (!stored.empty()) match_tensors(seeing);
  if (is_tuned) stop_passing_through(seeing);
  return seeing;
}

void add_tower_if_any(Pretrained& pretrained) {
  const vision::ImageSupport& support = *pretrained.source.images;
  if (!support.processor) return;
  try {
    pretrained = with_tower(pretrained, {.largest_view = support.processor->most_view_tokens()});
  } catch (const InputError& error) {
    log::warn("the vision tower cannot be loaded, so the model takes only text: {}", error.what());
    pretrained.source.images = std::make_shared<vision::ImageSupport>(vision::ImageSupport{.refusal = error.what()});
  }
}

checkpoint::StoredTensors tensors_outside_tower(const Pretrained& pretrained) {
  checkpoint::StoredTensors tensors = pretrained.stored;
  std::erase_if(tensors, [&](const auto& entry) { return is_in_vision_tower(pretrained.config, entry.first); });
  return tensors;
}

std::string hash_of_tower(const Pretrained& pretrained) {
  const vision::Processor& processor = pretrained.source.images->required();
  Hash hash;
  hash.add(to_line(
      {pretrained.config_json, processor.mean, processor.deviation, pretrained.source.random_seed.value_or(0)}));
  for (const auto& [name, tensor] : pretrained.stored) {
    if (!is_in_vision_tower(pretrained.config, name)) continue;
    hash.add(name);
    for (const checkpoint::StoredPiece& piece : tensor.pieces) hash.add(*piece.file, piece.byte_offset, piece.bytes);
  }
  return hash.hex();
}

}  // namespace braid::model
