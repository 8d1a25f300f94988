#include "model/hf/served_adapter.h"

#include "base/error.h"
#include "base/log.h"
#include "model/hf/tower_tensors.h"

namespace braid::model {

Pretrained add_served_adapter(Pretrained& base, const std::string& name_or_folder, ModelRequest request) {
  if (base.tuning.adapter || !base.source.checkpoint.empty()) {
    throw InputError("adapter: the model must be a plain one, and {} is {}", request.model,
                     base.tuning.adapter ? "an adapter; name its base" : "a checkpoint; export it");
  }
  request.model = name_or_folder;
  request.base_model = base.source.gguf.empty() ? base.source.base : base.source.gguf;
  request.revision.clear();
  request.quantize = base.source.quant_type;
  ModelSource found = find_model(request);
  found.is_served_beside_base = true;
  found.base_hash = base.source.base_hash;
  // The adapter may resize images in its own way, but the one tower must find them.
  vision::ImageSupport images = base.config.tower ? *found.images : *base.source.images;
  images.index = base.source.images->index;
  found.images = std::make_shared<vision::ImageSupport>(std::move(images));
  Tuning tuning{.adapter = read_adapter(found)};
  Pretrained adapted = open_pretrained(std::move(found), std::move(tuning));
  base.source.base_hash = adapted.source.base_hash;
  if (!adapted.tuning.adapter) throw InputError("adapter: {} is a whole model's checkpoint", name_or_folder);
  const auto refuse = [&](std::string_view cause) {
    throw InputError("adapter: {} {}, so it cannot share the model. Serve it alone, as the model", name_or_folder,
                     cause);
  };
  if (adapted.config_json != base.config_json || adapted.source.random_seed != base.source.random_seed)
    refuse("was trained with other model_overrides or init");
  if (base.config.tower && (adapted.tuning.tower.is_tuned || adapts_tower(adapted))) refuse("adapts the vision tower");
  if (const auto& processor = adapted.source.images->processor; processor && base.config.tower) {
    int64_t& largest_view = base.tuning.tower.load.largest_view;
    largest_view = std::max(largest_view, processor->most_view_tokens());
  }
  for (const auto& [name, key] : adapted.adapter_keys) {
    if (!is_lora_name(name)) refuse(fmt::format("has a {} of its own", name));
  }

  const ModelSource& source = adapted.source;
  const Json config = source.checkpoint.empty() ? read_json_object(source.adapter / "adapter_config.json")
                                                : source.run.at("adapter_config");
  const Json* recorded = find_member(config, "base_model_name_or_path");
  if (recorded != nullptr && *recorded != base.source.base_name)
    log::warn("the adapter {} was trained on {}, and is served over {}", name_or_folder, excerpt(*recorded),
              base.source.base_name);

  const std::string prefix = served_prefix(base.tuning.served.size());
  for (const GroupSpec& group : adapted.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (group.trainable && !tensor.is_lora()) refuse(fmt::format("has a {} of its own", tensor.name));
      if (group.trainable) base.stored[prefix + tensor.name] = adapted.stored.at(tensor.name);
    }
  }
  base.tuning.served.push_back(*adapted.tuning.adapter);
  base.model = regrouped(base, {});
  return adapted;
}

}  // namespace braid::model
