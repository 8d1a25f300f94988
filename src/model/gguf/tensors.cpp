#include "model/gguf/tensors.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "model/export/export.h"

namespace braid::gguf {
namespace {

// llama.cpp's names for the modules of a Llama block, and for QK-norm.
const std::map<std::string, std::string> kBlockModules{
    {"input_layernorm", "attn_norm"},    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},      {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"}, {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"}, {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},       {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
};

// For example, model.layers.3.mlp.up_proj.bias becomes blk.3.ffn_up.bias.
std::string name_in_file(const TensorSpec& tensor, const model::ModelConfig& config, const model::GgufMap& map) {
  const std::string module = tensor.module();
  const std::string suffix = tensor.name.substr(module.size());
  if (tensor.kind == TensorKind::embedding) return "token_embd" + suffix;
  if (module == model::kHeadModule) return "output" + suffix;
  const std::string blocks = config.body_module + ".layers.";
  if (!module.starts_with(blocks)) return "output_norm" + suffix;

  const size_t end_of_number = module.find('.', blocks.size());
  const std::string in_block = module.substr(end_of_number + 1);
  const std::map<std::string, std::string>& names = map.modules.contains(in_block) ? map.modules : kBlockModules;
  if (!names.contains(in_block))
    throw std::logic_error(
        fmt::format("internal error: the GgufMap of {} has no name for {}", map.architecture, in_block));
  return fmt::format("blk.{}.{}{}", module.substr(blocks.size(), end_of_number - blocks.size()), names.at(in_block),
                     suffix);
}

bool feeds_rope(std::string_view name) {
  return name.find(".q_proj.") != std::string_view::npos || name.find(".k_proj.") != std::string_view::npos;
}

// Row i of a head's first half is followed by row i of its second.
Tensor with_halves_interleaved(const Tensor& rows, int64_t head_size) {
  return rows.view({rows.size(0) / head_size, 2, head_size / 2, -1}).transpose(1, 2).contiguous();
}

void check_range(const model::Pretrained& pretrained, const std::string& name, const TensorType& type, float largest) {
  if (type.holds(largest)) return;
  const Path& path = pretrained.stored.at(name).path();
  const std::string_view merged = pretrained.source.has_adapter() ? " with the adapter folded in" : "";
  if (!std::isfinite(largest)) throw InputError("{}: {}{} has a value that is not finite", path, name, merged);
  throw InputError("{}: {}{} reaches {:g}, which {} cannot hold; use --type {}", path, name, merged, largest, type.name,
                   kBf16.holds(largest) ? kBf16.name : kF32.name);
}

FileTensor file_tensor(const model::Pretrained& pretrained, const TensorSpec& tensor, const TensorType& type,
                       DType exported_as, const model::GgufMap& map) {
  const bool interleave = map.interleaves_rope && feeds_rope(tensor.name);
  const auto produce = [&pretrained, &tensor, &type, exported_as, interleave](const RowSink& sink) {
    Tensor values = model::whole_model_tensor(pretrained, tensor.name, exported_as);
    if (interleave)
      values = with_halves_interleaved(values, pretrained.config.first<model::AttentionSpec>()->head_size);
    // llama.cpp's norms have no offset.
    const double offset = pretrained.config.final_norm.offset;
    if (tensor.kind == TensorKind::norm && offset != 0) values.add_(offset);
    const std::span<const float> rows(values.const_data_ptr<float>(), values.numel());
    check_range(pretrained, tensor.name, type, largest_magnitude(rows));
    sink(rows);
  };
  return {name_in_file(tensor, pretrained.config, map), tensor.shape, &type, produce};
}

// llama.cpp adds and multiplies vectors in fp32 only, and a block cannot span two rows.
const TensorType* type_for(const Shape& shape, const TensorType* asked) {
  if (shape.size() == 1) return &kF32;
  return shape.back() % asked->block_values == 0 ? asked : &kF16;
}

void warn_of_other_types(const std::vector<FileTensor>& tensors, const TensorType& asked) {
  const auto differs = [&](const FileTensor& tensor) { return tensor.shape.size() > 1 && tensor.type != &asked; };
  const auto first = std::ranges::find_if(tensors, differs);
  if (first == tensors.end()) return;
  log::warn("{} needs a multiple of {} columns, so {} matrices are {}, such as {} with {}", asked.name,
            asked.block_values, std::ranges::count_if(tensors, differs), first->type->name, first->name,
            first->shape.back());
}

}  // namespace

std::vector<FileTensor> file_tensors(const model::Pretrained& pretrained, const TargetArchitecture& target,
                                     const TensorType& type) {
  std::vector<FileTensor> tensors;
  tensors.reserve(target.rope_divisors.size());
  for (const auto& [name, divisors] : target.rope_divisors)
    tensors.push_back({name, {std::ssize(divisors)}, &kF32, [&divisors](const RowSink& sink) { sink(divisors); }});
  const DType exported_as = &type == &kBf16 ? DType::bf16 : DType::f32;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (tensor.is_only_in_adapter()) continue;
      tensors.push_back(file_tensor(pretrained, tensor, *type_for(tensor.shape, &type), exported_as, target.map));
    }
  }
  warn_of_other_types(tensors, type);
  // Sort by name, so that the file does not depend on how the tensors were grouped for training.
  std::ranges::sort(tensors, {}, &FileTensor::name);
  return tensors;
}

}  // namespace braid::gguf
