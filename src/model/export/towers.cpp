#include "model/export/towers.h"

#include <regex>

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "model/export/exported_values.h"
#include "model/hf/tower_tensors.h"
#include "model/specs/architecture.h"

namespace braid::model {
namespace {

checkpoint::TensorToWrite as_stored(std::string name, const checkpoint::StoredTensor& tensor) {
  const auto produce = [&tensor](const checkpoint::TensorSink& sink) {
    const int64_t elements = element_count(tensor.shape);
    for (int64_t begin = 0; begin < elements; begin += kStagedElements) {
      const Tensor chunk = at::empty({std::min(kStagedElements, elements - begin)}, ops::scalar_type(tensor.dtype()));
      tensor.read(begin, chunk);
      sink(chunk);
    }
  };
  return {.name = std::move(name), .shape = tensor.shape, .produce = produce, .own_dtype = tensor.dtype()};
}

std::vector<checkpoint::TensorToWrite> with_stored(std::vector<checkpoint::TensorToWrite> tensors, DType dtype,
                                                   const checkpoint::StoredTensors& stored, const std::string& prefix) {
  for (const auto& [name, tensor] : stored) tensors.push_back(as_stored(prefix + name, tensor));
  put_wider_types_first(tensors, dtype);
  return tensors;
}

// Returns a lookahead that fails for the vision tower's adapted layers, if there are any.
std::string unless_adapted(const Pretrained& pretrained) {
  std::set<std::string> patterns;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (!tensor.name.ends_with(kLoraASuffix) || !is_in_vision_tower(pretrained.config, tensor.name)) continue;
      const std::string module = tensor.name.substr(0, tensor.name.size() - kLoraASuffix.size());
      patterns.insert(std::regex_replace(module, std::regex(R"(\.\d+\.)"), R"(.\d+.)"));
    }
  }
  return patterns.empty() ? "" : fmt::format("(?!({})$)", fmt::join(patterns, "|"));
}

}  // namespace

std::vector<checkpoint::TensorToWrite> with_towers(std::vector<checkpoint::TensorToWrite> tensors, DType dtype,
                                                   const Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  const std::vector<std::string>& towers = pretrained.config.architecture->towers;
  if (!towers.empty() && pretrained.towers.empty() && !source.random_seed && source.gguf.empty() &&
      !checkpoint::has_model_weights(source.base)) {
    throw InputError("the export needs the {} of {}, whose weights are not there. Download them, or give --base-model",
                     fmt::join(towers, " and "), source.base_name);
  }
  return with_stored(std::move(tensors), dtype, pretrained.towers, "");
}

std::vector<checkpoint::TensorToWrite> with_adapter_of_towers(std::vector<checkpoint::TensorToWrite> tensors,
                                                              DType dtype, const Pretrained& pretrained) {
  return with_stored(std::move(tensors), dtype, pretrained.adapter_of_towers, kAdapterKeyPrefix);
}

bool passes_through(const Pretrained& pretrained, const GroupSpec& group, const TensorSpec& tensor) {
  return is_in_vision_tower(pretrained.config, tensor.name) && !pretrained.source.random_seed &&
         (!pretrained.tuning.tower.is_tuned || group.exact);
}

void exclude_towers(Json& adapter_config, const Pretrained& pretrained) {
  const std::vector<std::string>& towers = pretrained.config.architecture->towers;
  if (towers.empty() || !pretrained.adapter_of_towers.empty()) return;
  if (find_member(adapter_config, "exclude_modules") != nullptr) return;
  const Architecture& architecture = *pretrained.config.architecture;
  // PEFT warns if a pattern excludes nothing, and transformers has no module for a multi-token head.
  if (towers == std::vector<std::string>{"mtp"}) return;
  // AutoModelForCausalLM loads some wrappers' text model alone, under other names. PEFT would then match none of the
  // adapter's tensors, and run the untrained model. With those names excluded, it raises an error.
  adapter_config["exclude_modules"] =
      fmt::format(R"({}(.*\.)?({})\..*{})", unless_adapted(pretrained), fmt::join(towers, "|"),
                  architecture.text != nullptr ? R"(|model\.layers\..*)" : "");
}

void check_towers_are_unchanged(const Pretrained& pretrained) {
  // Training on text leaves a tower's lora_B at zero.
  for (const auto& [name, tensor] : pretrained.adapter_of_towers) {
    if (name.ends_with(kLoraASuffix)) continue;
    if (name.ends_with(kLoraBSuffix) && !tensor.read_all().any().item<bool>()) continue;
    throw InputError("{}: {} changes a tower that Braid does not run. Merge this adapter in PEFT", tensor.path(), name);
  }
}

}  // namespace braid::model
