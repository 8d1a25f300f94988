#include "model/gguf/type_mix.h"

#include <algorithm>
#include <set>

namespace braid::gguf {
namespace {

int64_t layer_of(const FileTensor& tensor) {
  return tensor.name.starts_with("blk.") ? std::stoll(tensor.name.substr(4)) : -1;
}

bool has_part(const FileTensor& tensor, std::string_view part) {
  return tensor.name.find(part) != std::string::npos;
}

bool makes_values(const FileTensor& tensor) {
  return has_part(tensor, ".attn_v.weight") || has_part(tensor, ".attn_qkv.weight") ||
         has_part(tensor, ".attn_kv_b.weight");
}

// The first and last eighth of the layers, and every third one between them.
bool is_sensitive(int64_t index, int64_t count) {
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

const TensorType* with_smaller_blocks(const TensorType* type) {
  if (type == &kQ4K) return &kQ50;
  if (type == &kQ5K) return &kQ51;
  return type == &kQ6K ? &kQ8 : &kF16;
}

class TypeMix {
 public:
  TypeMix(const std::vector<FileTensor>& tensors, const TensorType& asked, const model::ModelConfig& config)
      : asked_(&asked), layers_(config.layers()) {
    const auto* moe = config.first<model::MoeSpec>();
    has_eight_experts_ = moe != nullptr && moe->rule.experts == 8;
    head_ = config.tied ? "token_embd.weight" : "output.weight";
    for (const FileTensor& tensor : tensors) {
      if (makes_values(tensor)) layers_with_values_.insert(layer_of(tensor));
    }
  }

  const TensorType* type_of(const FileTensor& tensor) const {
    if (asked_->block_values == 1 || asked_ == &kQ8) return asked_;
    if (tensor.name == head_) return tensor.shape.back() % asked_->block_values == 0 ? &kQ6K : &kQ8;
    const bool is_medium = asked_ == &kQ4K || asked_ == &kQ5K;
    if (has_eight_experts_ && (makes_values(tensor) || has_part(tensor, ".attn_k.weight"))) return &kQ8;
    if (has_eight_experts_ && has_part(tensor, ".attn_output.weight") && asked_ == &kQ4K) return &kQ5K;
    if (makes_values(tensor)) {
      const int64_t index = std::distance(layers_with_values_.begin(), layers_with_values_.find(layer_of(tensor)));
      if (is_medium && is_sensitive(index, std::ssize(layers_with_values_))) return &kQ6K;
      // In Llama's 70B these are an eighth of the queries' size, so more bits cost little.
      if (asked_ == &kQ4K && layers_ == 80) return &kQ5K;
    }
    return is_medium && has_part(tensor, ".ffn_down") && is_sensitive(layer_of(tensor), layers_) ? &kQ6K : asked_;
  }

 private:
  const TensorType* asked_;
  int64_t layers_;
  bool has_eight_experts_;
  std::string head_;
  std::set<int64_t> layers_with_values_;
};

}  // namespace

void choose_types(std::vector<FileTensor>& tensors, const TensorType& asked, const model::ModelConfig& config) {
  const TypeMix mix(tensors, asked, config);
  for (FileTensor& tensor : tensors) {
    if (tensor.type != &asked) continue;
    tensor.type = mix.type_of(tensor);
    while (tensor.shape.back() % tensor.type->block_values != 0) tensor.type = with_smaller_blocks(tensor.type);
  }
}

}  // namespace braid::gguf
