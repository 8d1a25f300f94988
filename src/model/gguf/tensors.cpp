#include "model/gguf/tensors.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "model/export/export.h"
#include "model/gguf/experts.h"
#include "model/gguf/recurrent.h"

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

std::vector<std::string> split_at_plus(const std::string& prefix, const std::string& name, const std::string& suffix) {
  const size_t plus = name.find('+');
  if (plus == std::string::npos) return {prefix + name + suffix};
  return {prefix + name.substr(0, plus) + suffix, prefix + name.substr(plus + 1) + suffix};
}

// For example, model.layers.3.mlp.up_proj.bias becomes blk.3.ffn_up.bias. A tensor that llama.cpp stores in halves has
// two names.
std::vector<std::string> names_in_file(const TensorSpec& tensor, const model::ModelConfig& config,
                                       const model::GgufMap& map) {
  const std::string module = tensor.module();
  const std::string suffix = tensor.name.substr(module.size());
  if (tensor.kind == TensorKind::embedding) return {"token_embd" + suffix};
  if (module == model::kHeadModule) return {"output" + suffix};
  const std::string blocks = config.body_module + ".layers.";
  if (!module.starts_with(blocks)) return {map.final_norm + suffix};

  const size_t end_of_number = module.find('.', blocks.size());
  const std::string block = "blk." + module.substr(blocks.size(), end_of_number - blocks.size()) + ".";
  if (const std::optional<std::string> name = scan_weight_name(tensor)) return {block + *name};
  if (const auto* moe = config.first<model::MoeSpec>()) {
    const std::map<std::string, std::string> of_experts = expert_tensor_names(*moe);
    const auto found = of_experts.find(tensor.name.substr(end_of_number + 1));
    if (found != of_experts.end()) return split_at_plus(block, found->second, "");
  }
  const std::string in_block = module.substr(end_of_number + 1);
  const std::map<std::string, std::string>& names = map.modules.contains(in_block) ? map.modules : kBlockModules;
  if (!names.contains(in_block))
    throw std::logic_error(
        fmt::format("internal error: the GgufMap of {} has no name for {}", map.architecture, in_block));
  return split_at_plus(block, names.at(in_block), suffix);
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

// llama.cpp has only GEMMs and lookups for other types than fp32, and a block cannot span two rows. As in its own
// quantiser, routers stay in fp32.
const TensorType* type_for(const TensorSpec& tensor, const std::string& name, const TensorType* asked) {
  const bool is_matrix =
      tensor.kind == TensorKind::linear || tensor.kind == TensorKind::embedding || tensor.kind == TensorKind::experts;
  if (!is_matrix || name.find(".ffn_gate_inp") != std::string::npos) return &kF32;
  return tensor.shape.back() % asked->block_values == 0 ? asked : &kF16;
}

void add_file_tensors(std::vector<FileTensor>& tensors, const model::Pretrained& pretrained, const TensorSpec& tensor,
                      const TensorType& asked, DType exported_as, const model::GgufMap& map) {
  const model::ModelConfig& config = pretrained.config;
  const bool interleave = map.interleaves_rope && feeds_rope(tensor.name);
  const std::vector<std::string> names = names_in_file(tensor, config, map);
  const int64_t parts = std::ssize(names);
  Shape shape = shape_in_file(tensor, config);
  const int64_t outputs_dim = tensor.kind == TensorKind::experts ? 1 : 0;
  shape[outputs_dim] /= parts;
  if (names[0].ends_with(".ffn_gate_inp_shexp.weight")) shape = {shape[1]};
  const TensorType& type = *type_for(tensor, names[0], &asked);
  for (int64_t part = 0; part < parts; ++part) {
    const auto produce = [=, &pretrained, &config, &tensor, &type](const RowSink& sink) {
      Tensor values = values_in_file(tensor, config, model::whole_model_tensor(pretrained, tensor.name, exported_as));
      if (interleave) values = with_halves_interleaved(values, config.first<model::AttentionSpec>()->head_size);
      // llama.cpp's norms have no offset. A norm's offset is what its initial weight lacks of 1.
      if (tensor.kind == TensorKind::norm && tensor.init.scale != 1) values.add_(1 - tensor.init.scale);
      values = values.chunk(parts, outputs_dim)[part].contiguous();
      const std::span<const float> rows(values.const_data_ptr<float>(), values.numel());
      check_range(pretrained, tensor.name, type, largest_magnitude(rows));
      sink(rows);
    };
    tensors.push_back({names[part], shape, &type, produce});
  }
}

void warn_of_other_types(const std::vector<FileTensor>& tensors, const TensorType& asked) {
  const auto differs = [&](const FileTensor& tensor) { return tensor.type != &kF32 && tensor.type != &asked; };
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
      add_file_tensors(tensors, pretrained, tensor, type, group.exact ? DType::f32 : exported_as, target.map);
    }
  }
  warn_of_other_types(tensors, type);
  // Sort by name, so that the file does not depend on how the tensors were grouped for training.
  std::ranges::sort(tensors, {}, &FileTensor::name);
  return tensors;
}

}  // namespace braid::gguf
