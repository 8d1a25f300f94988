#include "model/gguf/file_tensors.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "model/export/export.h"
#include "model/gguf/tensors/file_form.h"
#include "model/gguf/type_mix.h"
#include "model/hf/tower_tensors.h"

namespace braid::gguf {
namespace {

void check_range(const model::Pretrained& pretrained, const std::string& name, const TensorType& type, float largest) {
  if (type.holds(largest)) return;
  const Path& path = pretrained.stored.at(name).path();
  const std::string_view merged = pretrained.source.has_adapter() ? " with the adapter folded in" : "";
  if (!std::isfinite(largest)) throw InputError("{}: {}{} has a value that is not finite", path, name, merged);
  throw InputError("{}: {}{} reaches {:g}, which {} cannot hold; use --type {}", path, name, merged, largest, type.name,
                   kBf16.holds(largest) ? kBf16.name : kF32.name);
}

// llama.cpp has only GEMMs and lookups for other types than fp32. As in its own quantiser, routers stay in fp32.
const TensorType* type_for(const TensorSpec& tensor, const std::string& name, const TensorType* asked) {
  const bool is_matrix =
      tensor.kind == TensorKind::linear || tensor.kind == TensorKind::embedding || tensor.kind == TensorKind::experts;
  return is_matrix && name.find(".ffn_gate_inp") == std::string::npos ? asked : &kF32;
}

void add_file_tensors(std::vector<FileTensor>& tensors, const model::Pretrained& pretrained, const TensorSpec& tensor,
                      const TensorType& asked, DType exported_as, const model::GgufMap& map) {
  const FileForm form = file_form(tensor, pretrained.config, map);
  for (int64_t part = 0; part < form.parts(); ++part) {
    const auto produce = [=, &pretrained, &tensor](const TensorType& type, const RowSink& sink) {
      const Tensor values = form.values_of(part, model::whole_model_tensor(pretrained, tensor.name, exported_as));
      const std::span<const float> rows(values.const_data_ptr<float>(), values.numel());
      check_range(pretrained, tensor.name, type, largest_magnitude(rows));
      sink(rows);
    };
    tensors.push_back({form.names[part], form.shape, type_for(tensor, form.names[0], &asked), produce});
  }
}

void warn_of_other_types(const std::vector<FileTensor>& tensors, const TensorType& asked) {
  const auto differs = [&](const FileTensor& tensor) {
    return tensor.type != &kF32 && tensor.shape.back() % asked.block_values != 0;
  };
  const auto first = std::ranges::find_if(tensors, differs);
  if (first == tensors.end()) return;
  log::warn("{} needs a multiple of {} columns, so {} matrices have a larger type, such as {} in {} with {}",
            asked.name, asked.block_values, std::ranges::count_if(tensors, differs), first->name, first->type->name,
            first->shape.back());
}

}  // namespace

std::vector<FileTensor> file_tensors(const model::Pretrained& pretrained, const TargetArchitecture& target,
                                     const TensorType& type) {
  std::vector<FileTensor> tensors;
  tensors.reserve(target.rope_divisors.size());
  for (const auto& [name, divisors] : target.rope_divisors)
    tensors.push_back(
        {name, {std::ssize(divisors)}, &kF32, [&divisors](const TensorType&, const RowSink& sink) { sink(divisors); }});
  const DType exported_as = &type == &kBf16 ? DType::bf16 : DType::f32;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (tensor.is_only_in_adapter() || model::is_in_vision_tower(pretrained.config, tensor.name)) continue;
      add_file_tensors(tensors, pretrained, tensor, type, group.exact ? DType::f32 : exported_as, target.map);
    }
  }
  choose_types(tensors, type, pretrained.config);
  warn_of_other_types(tensors, type);
  // Sort by name, so that the file does not depend on how the tensors were grouped for training.
  std::ranges::sort(tensors, {}, &FileTensor::name);
  return tensors;
}

}  // namespace braid::gguf
