#include "model/hf/pretrained.h"

#include <ranges>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"
#include "base/suggest.h"
#include "checkpoint/checkpoint.h"
#include "model/architectures/read_config.h"
#include "model/gguf/tensors/stored_tensors.h"
#include "model/hf/adapter_tensors.h"
#include "model/hf/base_record.h"
#include "model/hf/expert_files.h"
#include "model/hf/fp8_weights.h"
#include "model/hf/new_tokens.h"
#include "model/hf/tables_in_files.h"
#include "model/hf/tensor_names.h"
#include "model/hf/tower_tensors.h"

namespace braid::model {
namespace {

const std::string kHead = kHeadModule + ".weight";

std::string embedding_name(const Pretrained& pretrained) {
  return pretrained.config.embedding_module() + ".weight";
}

void read_config(Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  pretrained.config_json = overridden(source.config, source.overrides);
  const Path path = source.gguf.empty() ? source.base / "config.json" : source.gguf;
  const std::string origin = source.overrides.empty() ? path.native() : path.native() + " with model_overrides";
  pretrained.config = read_model_config(pretrained.config_json, origin);

  std::vector<std::string> known{"bos_token_id", "eos_token_id", "max_position_embeddings"};
  known.insert(known.end(), pretrained.config.fields_read.begin(), pretrained.config.fields_read.end());
  for (const auto& [key, value] : source.overrides.items()) {
    if (text_section(source.config).contains(key) || std::ranges::find(known, key) != known.end()) continue;
    throw InputError("model_overrides: {} would have no effect on this model{}", key, suggestion(key, known));
  }
}

// Decides from both the config and the files whether the embedding and head are tied, since the two can disagree.
// Afterwards, a tied model has no head in `stored`.
void resolve_base_tying(Pretrained& pretrained) {
  checkpoint::StoredTensors& stored = pretrained.stored;
  const bool user_chose = pretrained.source.overrides.contains("tie_word_embeddings");
  const std::string embedding = embedding_name(pretrained);
  bool& tied = pretrained.config.tied;
  if (tied && stored.contains(kHead) && !stored.contains(embedding)) stored[embedding] = stored[kHead];
  if (!tied && user_chose && !stored.contains(kHead) && stored.contains(embedding)) stored[kHead] = stored[embedding];
  if (!tied || !stored.contains(kHead)) return;
  if (checkpoint::same_values(stored[kHead], stored[embedding])) {
    stored.erase(kHead);
  } else if (user_chose) {
    throw InputError("model_overrides: tie_word_embeddings would lose {}, which differs from the embedding", kHead);
  } else {
    log::warn("the config says that the head is tied, but {} holds a different one; untying it", stored[kHead].path());
    tied = false;
  }
}

void read_safetensors_base(Pretrained& pretrained) {
  const ModelConfig& config = pretrained.config;
  checkpoint::StoredTensors& stored = pretrained.stored;
  stored = checkpoint::read_model_weights(pretrained.source.base);
  pretrained.towers = take_towers(stored, *config.architecture);
  rename_to_modules(stored, *config.architecture);
  const auto is_skipped = [&](const auto& entry) {
    const auto lies_in = [&](int64_t layer) { return entry.first.starts_with(config.block_module(layer) + "."); };
    return std::ranges::any_of(std::views::iota(config.layers(), config.layers() + config.prediction_blocks), lies_in);
  };
  if (!pretrained.source.overrides.contains("num_hidden_layers") && std::erase_if(stored, is_skipped) > 0)
    log::note("The model's multi-token prediction head is skipped.");
  std::erase_if(stored, [&](const auto& entry) {
    return std::ranges::any_of(config.unused_modules,
                               [&](const auto& module) { return holds_module(module, entry.first); });
  });
  scale_fp8_weights(stored, config.fp8_block);
  scale_fp8_weights(pretrained.towers, {});
  fuse_expert_weights(stored, config);
}

void read_base_tensors(Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  checkpoint::StoredTensors& stored = pretrained.stored;
  if (source.gguf.empty()) {
    read_safetensors_base(pretrained);
  } else {
    stored = gguf::stored_tensors(source.gguf, read_json_object(source.base / "config.json"));
  }
  for (const std::string& name : {embedding_name(pretrained), kHead}) {
    if (stored.contains(name)) add_mean_rows(stored[name], source.new_token_ids, pretrained.config.vocabulary);
  }
}

// A checkpoint has only a tower that it trained, so the others come from its base, if the base's weights are still
// there.
void read_towers_of_base(Pretrained& pretrained) {
  const Architecture& architecture = *pretrained.config.architecture;
  if (architecture.towers.empty() || !checkpoint::has_model_weights(pretrained.source.base)) return;
  checkpoint::StoredTensors base = checkpoint::read_model_weights(pretrained.source.base);
  pretrained.towers = take_towers(base, architecture);
}

void check_tensor(const Pretrained& pretrained, const TensorSpec& tensor, bool trainable) {
  const ModelSource& source = pretrained.source;
  const bool shared = pretrained.config.tied && tensor.name == embedding_name(pretrained);
  const bool from_adapter = trainable && !source.adapter.empty() && source.checkpoint.empty();
  if (from_adapter && !shared && !pretrained.adapter_keys.contains(tensor.name)) {
    throw InputError("{}: has no {}{}, which its config calls for", source.adapter / "adapter_model.safetensors",
                     kAdapterKeyPrefix, tensor.name);
  }
  const auto found = pretrained.stored.find(tensor.name);
  if (found == pretrained.stored.end()) {
    if (source.random_seed || tensor.is_lora()) return;
    throw InputError("{}: the weights have no {}, which the config calls for", source.base, tensor.name);
  }
  if (found->second.shape != tensor.shape) {
    throw InputError("{}: {} has the shape {}, and the config calls for {}", found->second.path(), tensor.name,
                     found->second.shape, tensor.shape);
  }
}

// Returns the dtype that holds all the group's stored tensors exactly, which is fp32 for a mix. If the weight files are
// not present, the config's dtype is used.
DType stored_type(const Pretrained& pretrained, const GroupSpec& group) {
  if (pretrained.stored.empty() && !pretrained.source.random_seed) {
    const Json named = pretrained.config_json.value("dtype", pretrained.config_json.value("torch_dtype", Json()));
    if (named == "bfloat16") return DType::bf16;
    return named == "float16" ? DType::f16 : DType::f32;
  }
  std::optional<DType> shared;
  for (const TensorSpec& tensor : group.tensors) {
    const auto found = pretrained.stored.find(tensor.name);
    if (found == pretrained.stored.end() || shared.value_or(found->second.dtype()) != found->second.dtype())
      return DType::f32;
    shared = found->second.dtype();
  }
  return shared.value_or(DType::f32);
}

Pretrained with_config(ModelSource source, Tuning tuning) {
  tuning.quant_type = source.quant_type;
  Pretrained pretrained{.source = std::move(source), .tuning = std::move(tuning)};
  read_config(pretrained);
  return pretrained;
}

checkpoint::StoredTensors weights_of_checkpoint(const ModelSource& source) {
  comm::World alone;
  return source.checkpoint.empty() ? checkpoint::StoredTensors()
                                   : checkpoint::Checkpoint(source.checkpoint, alone.everyone()).weights();
}

void report_base_quantisation(const ModelSource& source) {
  if (!source.has_adapter() || (source.trained_on == QuantType::none && source.quant_type == QuantType::none)) return;
  const auto in_words = [](QuantType quant_type) {
    return quant_type == QuantType::none ? "exact" : kQuantTypeNames[static_cast<int>(quant_type)];
  };
  if (source.quant_type == source.trained_on) {
    log::note("The base is quantised to {}, as the adapter was trained; --quantize none leaves it exact.",
              in_words(source.quant_type));
  } else {
    log::warn("the adapter was trained on the {} base, and now gets the {} one", in_words(source.trained_on),
              in_words(source.quant_type));
  }
}

void add_ids(std::set<int32_t>& ids, const Json& config, const Path& path) {
  const Json* value = find_member(config, "eos_token_id");
  if (value == nullptr) return;
  for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
    if (!id.is_number_integer())
      throw InputError("{}: eos_token_id is {}, and must be an id or a list of ids", path, excerpt(*value));
    ids.insert(id.get<int32_t>());
  }
}

}  // namespace

ModelSource find_model(const ModelRequest& request, const Commits& pinned) {
  const std::function<void()> check_config = [&] {
    config_of(find_model(request, hub::Files::without_weights, pinned));
  };
  if (!request.random_seed) return find_model(request, {.has_weights = true, .check_config = &check_config}, pinned);
  try {
    return find_model(request, hub::Files::without_weights, pinned);
  } catch (const std::runtime_error& error) {
    const std::optional<ModelSource> carried = recipe_model(request);
    if (!carried) throw;
    log::warn("going by the recipe's dimensions, with no tokenizer: {}", first_line(error.what()));
    return *carried;
  }
}

std::optional<AdapterConfig> read_adapter(const ModelSource& source) {
  if (source.run.contains("adapter_config"))
    return AdapterConfig(source.run["adapter_config"], source.checkpoint / checkpoint::kManifestFile);
  if (source.adapter.empty()) return std::nullopt;
  const Path path = source.adapter / "adapter_config.json";
  return AdapterConfig(with_modules_in_wrapper(read_json_object(path), source.config), path);
}

ModelConfig config_of(const ModelSource& source) {
  return with_config(source, {}).config;
}

Pretrained open_pretrained(ModelSource source, Tuning tuning) {
  report_base_quantisation(source);
  Pretrained pretrained = with_config(std::move(source), std::move(tuning));
  const ModelSource& found = pretrained.source;
  checkpoint::StoredTensors trained = weights_of_checkpoint(found);
  if (!found.checkpoint.empty() && !found.has_adapter()) {
    pretrained.stored.swap(trained);
    // The checkpoint's run may have untied a model whose config says that it is tied.
    pretrained.config.tied = !pretrained.stored.contains(kHead);
    if (!found.random_seed) read_towers_of_base(pretrained);
  } else if (!found.random_seed) {
    read_base_tensors(pretrained);
  }
  resolve_base_tying(pretrained);
  if (!found.adapter.empty()) lay_adapter_over_base(pretrained);
  check_base(pretrained);
  for (auto& [name, tensor] : trained) pretrained.stored[name] = std::move(tensor);
  for (const auto& [name, tensor] : pretrained.stored) {
    const QuantType kept = tensor.pieces[0].quant_type;
    if (kept != QuantType::none) pretrained.tuning.kept_types[name] = kept;
  }
  keep_tables_in_files(pretrained);
  // Only a checkpoint whose run trained the tower has such tensors here.
  if (tensors_outside_tower(pretrained).size() < pretrained.stored.size()) return with_tower(pretrained, {}, true);
  pretrained.model = regrouped(pretrained, {});
  match_tensors(pretrained);
  return pretrained;
}

Pretrained open_for_planning(ModelSource source, Tuning tuning) {
  // A plan does not depend on the weights' values, so they are not read for their hash.
  source.base_record = nullptr;
  if ((checkpoint::has_model_weights(source.base) || !source.gguf.empty()) &&
      (source.adapter.empty() || exists(source.adapter / "adapter_model.safetensors")))
    return open_pretrained(std::move(source), std::move(tuning));
  Pretrained pretrained = with_config(std::move(source), std::move(tuning));
  keep_tables_in_files(pretrained);
  const Json quantisation = pretrained.config_json.value("quantization_config", Json::object());
  if (quantisation.is_object() && quantisation.value("quant_method", Json()) == "mxfp4") {
    for (const ExpertMatrices& matrices : all_expert_matrices(pretrained.config))
      pretrained.tuning.kept_types[matrices.name] = QuantType::mxfp4;
  }
  pretrained.model = regrouped(pretrained, {});
  return pretrained;
}

// A key that matches nothing would otherwise leave the model silently different from the one that was saved.
void match_tensors(const Pretrained& pretrained) {
  std::set<std::string> used;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      check_tensor(pretrained, tensor, group.trainable);
      used.insert(tensor.name);
    }
  }
  std::vector<std::string> left_out;
  for (const auto& [name, tensor] : pretrained.stored) {
    const bool has_scales = !pretrained.config.fp8_block.empty() && name.ends_with(kFp8ScalesSuffix);
    if (used.contains(name) || has_scales || name.ends_with("rotary_emb.inv_freq")) continue;
    if (pretrained.source.overrides.empty() || pretrained.adapter_keys.contains(name)) {
      throw InputError("{}: its tensor {} has no place in the model that the config describes", tensor.path(), name);
    }
    left_out.push_back(name);
  }
  if (!left_out.empty())
    log::warn("model_overrides leaves out {} stored tensors, such as {}", left_out.size(), left_out[0]);
}

void refuse_training_noise(const Pretrained& pretrained) {
  if (pretrained.config.training_noise.empty()) return;
  throw InputError(R"({0}: {1} is not implemented; train without it by --model-overrides '{{"{1}": 0}}')",
                   pretrained.source.base / "config.json", pretrained.config.training_noise.front());
}

nn::Model regrouped(const Pretrained& pretrained, const Strategy& strategy) {
  nn::Model model = build_model(pretrained.config, pretrained.tuning, strategy);
  for (GroupSpec& group : model.spec.groups) group.stored_as = stored_type(pretrained, group);
  return model;
}

std::set<int32_t> stop_ids_of_run(const ModelSource& source) {
  return source.run.contains("stop_ids") ? source.run["stop_ids"].get<std::set<int32_t>>() : std::set<int32_t>();
}

std::set<int32_t> stop_ids(const Pretrained& pretrained, const text::TextFormat* text) {
  std::set<int32_t> ids;
  const Path generation = pretrained.source.file("generation_config.json");
  if (std::filesystem::exists(generation)) add_ids(ids, read_json_object(generation), generation);
  for (const Json* section : {&pretrained.config_json, &text_section(pretrained.config_json)})
    add_ids(ids, *section, pretrained.source.base / "config.json");
  ids.merge(stop_ids_of_run(pretrained.source));
  if (text != nullptr && text->eos_id) ids.insert(*text->eos_id);
  return ids;
}

}  // namespace braid::model
