#include "model/gguf/adapter_tensors.h"

#include "model/builder/moe_builder.h"
#include "model/gguf/tensors/file_form.h"
#include "model/hf/tower_tensors.h"

namespace braid::gguf {
namespace {

[[noreturn]] void refuse_adapter(std::string_view cause) {
  throw InputError("llama.cpp's adapters cannot hold {}. Use --format gguf, which merges the adapter into its base",
                   cause);
}

// llama.cpp loads an adapter for these, and then multiplies without it.
bool is_never_adapted(std::string_view name, const model::GgufMap& map) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return has(".ffn_latent_") || (map.architecture == "deepseek2" && (has(".attn_q") || has(".attn_kv_")));
}

double lora_scale(const model::Pretrained& pretrained, const TensorSpec& tensor) {
  const model::AdapterConfig& adapter = *pretrained.tuning.adapter;
  if (tensor.kind != TensorKind::experts) return adapter.scale(tensor.module());
  const std::vector<model::ExpertMatrices> all = model::all_expert_matrices(pretrained.config);
  return adapter.of_experts(tensor.name, std::ranges::find(all, tensor.name, &model::ExpertMatrices::name)->targets)
      ->scale;
}

FileTensor lora_matrix(std::string name, Shape shape, const TensorType& type, const std::function<Tensor()>& read) {
  const auto produce = [=](const TensorType& written_as, const RowSink& sink) {
    const Tensor values = read();
    const std::span<const float> rows(values.const_data_ptr<float>(), values.numel());
    if (!written_as.holds(largest_magnitude(rows)))
      throw InputError("the adapter's {} has a value that {} cannot hold", name, written_as.name);
    sink(rows);
  };
  return {std::move(name), std::move(shape), &type, produce};
}

// A has the columns of the matrix that it adapts, and B has its rows.
void add_lora_pair(std::vector<FileTensor>& tensors, const model::Pretrained& pretrained, const TensorSpec& tensor,
                   const std::string& adapted, const model::GgufMap& map, const TensorType& type) {
  const FileForm form = file_form(tensor, pretrained.config, map);
  const FileForm of_a{.names = {""}, .column_order = form.column_order};
  const FileForm of_b{.names = form.names, .outputs_dim = form.outputs_dim, .row_order = form.row_order};
  const checkpoint::StoredTensor& a = pretrained.stored.at(adapted + model::kLoraASuffix);
  const checkpoint::StoredTensor& b = pretrained.stored.at(adapted + model::kLoraBSuffix);
  const double scale = lora_scale(pretrained, tensor);
  Shape b_shape = b.shape;
  b_shape[form.outputs_dim] /= form.parts();
  for (int64_t part = 0; part < form.parts(); ++part) {
    const std::string& name = form.names[part];
    if (is_never_adapted(name, map)) refuse_adapter(fmt::format("LoRA on {}", adapted));
    tensors.push_back(
        lora_matrix(name + ".lora_a", a.shape, type, [=, &a] { return of_a.values_of(0, a.read_all()); }));
    tensors.push_back(lora_matrix(name + ".lora_b", b_shape, type,
                                  [=, &b] { return of_b.values_of(part, b.read_all().mul_(scale)); }));
  }
}

}  // namespace

std::vector<FileTensor> adapter_tensors(const model::Pretrained& pretrained, const model::GgufMap& map,
                                        const TensorType& type) {
  if (pretrained.tuning.adapter->is_dora()) refuse_adapter("DoRA");
  if (pretrained.tuning.tower.is_tuned || model::adapts_tower(pretrained)) refuse_adapter("LoRA in the vision tower");
  for (const auto& [name, key] : pretrained.adapter_keys) {
    if (!model::is_lora_name(name)) refuse_adapter(fmt::format("a trained {}", name));
  }
  std::vector<FileTensor> tensors;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (group.changes() && !tensor.is_lora()) refuse_adapter(fmt::format("a trained {}", tensor.name));
      if (tensor.kind != TensorKind::linear && tensor.kind != TensorKind::experts) continue;
      const std::string adapted = tensor.kind == TensorKind::experts ? tensor.name : tensor.module();
      if (pretrained.stored.contains(adapted + model::kLoraASuffix))
        add_lora_pair(tensors, pretrained, tensor, adapted, map, type);
    }
  }
  std::ranges::sort(tensors, {}, &FileTensor::name);
  return tensors;
}

}  // namespace braid::gguf
