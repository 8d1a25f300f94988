#include "train/vision.h"

#include "config/task_options.h"
#include "model/hf/tower_tensors.h"

namespace braid::train {
namespace {

// Returns the last two parts of the name of each of the tower's linear layers, which no layer of the decoder ends in.
std::set<std::string> names_of_linear_layers(const model::Pretrained& seeing) {
  std::set<std::string> names;
  for (const GroupSpec& group : seeing.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (tensor.kind != TensorKind::linear || !model::is_in_vision_tower(seeing.config, tensor.name)) continue;
      const std::string module = tensor.module();
      names.insert(module.substr(module.rfind('.', module.rfind('.') - 1) + 1));
    }
  }
  return names;
}

// A new adapter gets LoRA on all the tower's linear layers, whichever of the decoder's it has.
void extend_new_adapter(model::Pretrained& pretrained, const ImageLoad& load) {
  Json fields = pretrained.tuning.adapter->fields();
  Json& targets = fields["target_modules"];
  for (const std::string& name : names_of_linear_layers(model::with_tower(pretrained, load))) {
    const auto covers = [&](const Json& target) { return model::names_module(target.get<std::string>(), name); };
    if (std::none_of(targets.begin(), targets.end(), covers)) targets.push_back(name);
  }
  pretrained.tuning.adapter.emplace(fields, "options");
}

void check_continued_adapter(const model::Pretrained& pretrained, bool trains) {
  const auto is_in_tower = [&](const auto& entry) { return model::is_in_vision_tower(pretrained.config, entry.first); };
  if (trains && std::ranges::none_of(pretrained.adapter_of_towers, is_in_tower))
    throw InputError("train_vision: {} has no LoRA in the tower. Merge it, and train a new adapter",
                     pretrained.source.adapter);
  if (!trains && model::adapts_tower(pretrained))
    throw InputError("{} adapts the vision tower too. Go on with --train-vision, or merge it first",
                     pretrained.source.adapter);
}

}  // namespace

void add_tower_for(std::span<const data::Dataset* const> rows, const config::Options& options,
                   model::Pretrained& pretrained) {
  const std::optional<vision::Processor>& processor = pretrained.source.images->processor;
  ImageLoad load;
  for (const data::Dataset* dataset : rows) {
    for (int64_t row = 0; processor && row < dataset->size(); ++row) load.add((*dataset)[row].tokens);
  }
  if (load.image_tokens == 0) {
    if (!options.train_vision && !options.max_pixels) return;
    const int64_t largest = pretrained.source.images->required().most_view_tokens();
    if (!rows.empty())
      throw InputError("{} has no effect, since no row has an image",
                       options.train_vision ? "train_vision" : "max_pixels");
    load = {.largest_view = largest, .image_tokens = 1, .tokens = 2};
  }
  if (!options.teacher_model.empty()) throw InputError("teacher_model takes only text, and the rows have images");
  if (config::has_tools(options)) throw InputError("an agent's episodes take only text, and the rows have images");

  const bool is_training = pretrained.tuning.everything || options.lora_r > 0;
  if (is_training && !pretrained.source.adapter.empty()) {
    check_continued_adapter(pretrained, options.train_vision);
  } else if (options.train_vision && pretrained.tuning.adapter) {
    extend_new_adapter(pretrained, load);
  }
  pretrained = model::with_tower(pretrained, load, options.train_vision);
}

}  // namespace braid::train
