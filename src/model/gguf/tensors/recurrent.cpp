#include "model/gguf/tensors/recurrent.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

namespace braid::gguf {
namespace {

Metadata scan_keys(const model::ScanSizes& sizes, int64_t conv_taps) {
  return {{"ssm.conv_kernel", static_cast<uint32_t>(conv_taps)},
          {"ssm.inner_size", static_cast<uint32_t>(sizes.values())},
          {"ssm.state_size", static_cast<uint32_t>(sizes.key_size)},
          {"ssm.time_step_rank", static_cast<uint32_t>(sizes.value_heads)},
          {"ssm.group_count", static_cast<uint32_t>(sizes.key_heads)}};
}

// Returns the tensor's name within `layer`, or "" if it is not in such a layer.
template <typename Spec>
std::string_view name_within(const TensorSpec& tensor, const Spec* layer) {
  if (layer == nullptr) return "";
  const std::string module = "." + layer->module + ".";
  const size_t at = tensor.name.find(module);
  return at == std::string::npos ? "" : std::string_view(tensor.name).substr(at + module.size());
}

// In transformers, the value heads of one key head are neighbours. llama.cpp's Qwen3.5 has each key head's first, then
// each one's second, and so on.
Tensor value_heads_tiled(int64_t first, int64_t end, const model::ScanSizes& sizes) {
  const Tensor grouped =
      at::arange(first, end, at::kLong).view({sizes.key_heads, sizes.value_heads / sizes.key_heads, -1});
  return at::cat({at::arange(first, at::kLong), grouped.transpose(0, 1).flatten()});
}

}  // namespace

Metadata recurrent_keys(const model::ModelConfig& config) {
  if (const auto* delta = config.first<model::GatedDeltaSpec>()) return scan_keys(delta->sizes, delta->conv_taps);
  if (const auto* mamba = config.first<model::Mamba2Spec>()) return scan_keys(mamba->sizes, mamba->conv_taps);
  if (const auto* conv = config.first<model::ShortConvSpec>())
    return {{"shortconv.l_cache", static_cast<uint32_t>(conv->conv_taps)}};
  return {};
}

std::optional<std::string> scan_weight_name(const TensorSpec& tensor) {
  if (tensor.name.ends_with(".A_log")) return "ssm_a";
  if (tensor.name.ends_with(".D")) return "ssm_d";
  if (tensor.name.ends_with(".dt_bias")) return "ssm_dt.bias";
  return std::nullopt;
}

Shape shape_in_file(const TensorSpec& tensor, const model::ModelConfig& config) {
  const Shape& shape = tensor.shape;
  if (tensor.kind == TensorKind::small && shape.size() == 3) return {shape[0], shape[2]};
  const auto* mamba = config.first<model::Mamba2Spec>();
  const std::string_view name = name_within(tensor, mamba);
  if (name == "A_log" || name == "D") return {shape[0], 1};
  if (name == "norm.weight") return {mamba->sizes.key_heads, shape[0] / mamba->sizes.key_heads};
  return shape;
}

void order_value_heads(FileForm& form, const TensorSpec& tensor, const model::ModelConfig& config) {
  const auto* delta = config.first<model::GatedDeltaSpec>();
  const std::string_view name = name_within(tensor, delta);
  if (name.empty() || name == "norm.weight" || delta->is_grouped_by_key_head) return;
  if (delta->sizes.value_heads == delta->sizes.key_heads) return;
  if (name == "out_proj.weight") {
    form.column_order = value_heads_tiled(0, tensor.shape[1], delta->sizes);
  } else {
    const bool has_q_and_k = name == "in_proj_qkv.weight" || name == "conv1d.weight";
    form.row_order = value_heads_tiled(has_q_and_k ? 2 * delta->sizes.keys() : 0, tensor.shape[0], delta->sizes);
  }
}

}  // namespace braid::gguf
