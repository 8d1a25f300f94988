#include "model/hf/expert_files.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "model/hf/tensor_names.h"

namespace braid::model {
namespace {

// Removes each expert's `suffix` tensor of each projection from `stored`, and returns them fused. `adjust` is called on
// each, with its module name and its projection's index.
std::optional<checkpoint::StoredTensor> take_per_expert(
    checkpoint::StoredTensors& stored, const ExpertMatrices& matrices, const std::string& suffix,
    const std::function<void(checkpoint::StoredTensor&, const std::string&, int64_t)>& adjust = {}) {
  const auto name_of = [&](int64_t expert, int64_t projection) {
    return fmt::format("{}.{}.{}{}", matrices.module(), expert, matrices.projections[projection], suffix);
  };
  if (!stored.contains(name_of(0, 0))) return std::nullopt;
  const checkpoint::StoredTensor first = stored.at(name_of(0, 0));
  const int64_t count = std::ssize(matrices.projections);
  checkpoint::StoredTensor fused;
  for (int64_t index = 0; index < matrices.shape[0] * count; ++index) {
    const std::string name = name_of(index / count, index % count);
    auto found = stored.extract(name);
    if (!found) throw InputError("{}: has {}, and the weights have no {}", first.path(), name_of(0, 0), name);
    checkpoint::StoredTensor& part = found.mapped();
    if (part.shape != first.shape || part.shape.size() != 2)
      throw InputError("{}: {} has the shape {}, and must be a matrix like the other experts'", part.path(), name,
                       part.shape);
    if (adjust) adjust(part, name.substr(0, name.size() - suffix.size()), index % count);
    checkpoint::StoredPiece& piece = fused.pieces.emplace_back(part.pieces[0]);
    piece.begin = index * element_count(part.shape);
    piece.end = piece.begin + element_count(part.shape);
    fused.shape = {matrices.shape[0], count * part.shape[0], part.shape[1]};
  }
  return fused;
}

// Two adapters side by side equal one adapter of twice the rank with a block-diagonal B, so this zero-pads one B into
// its block. `gain` corrects for a fused scale that differs from each adapter's own, as under rsLoRA.
void put_on_diagonal(checkpoint::StoredTensor& lora_b, int64_t block, int64_t blocks, double gain) {
  const int64_t before = block * lora_b.shape[1];
  const int64_t after = (blocks - 1 - block) * lora_b.shape[1];
  lora_b.pieces[0].decode = [unpadded = lora_b, before, after, gain](int64_t first, int64_t count) {
    return at::constant_pad_nd(unpadded.read_all().mul_(gain), {before, after}).view(-1).narrow(0, first, count);
  };
  if (gain != 1) lora_b.pieces[0].dtype = DType::f32;
  lora_b.shape[1] *= blocks;
}

// `name` is that of the matrices, or of a LoRA matrix of theirs.
ExpertMatrices matrices_named(const std::string& name, const ModelConfig& config) {
  for (const ExpertMatrices& matrices : all_expert_matrices(config)) {
    if (name.starts_with(matrices.name)) return matrices;
  }
  throw std::logic_error("internal error: the model has no experts named " + name);
}

// PEFT wraps the experts' module once for each adapted parameter, and down_proj is the outer wrapper.
std::string module_in_peft(const ExpertMatrices& matrices, const ModelConfig& config, const AdapterConfig& adapter) {
  const ExpertMatrices down = matrices_named(matrices.module() + ".down_proj", config);
  const bool is_inner = matrices.name != down.name && adapter.of_experts(down.name, down.targets);
  return matrices.module() + (is_inner ? ".base_layer" : "");
}

// Removes a fused LoRA tensor from `stored` and returns it with the experts first. PEFT stores A as [experts * rank,
// inputs], and B as [outputs, rank * experts].
std::optional<checkpoint::StoredTensor> take_from_peft(checkpoint::StoredTensors& stored, const std::string& name,
                                                       int64_t experts) {
  auto found = stored.extract(name);
  if (!found) return std::nullopt;
  checkpoint::StoredTensor tensor = found.mapped();
  const bool is_lora_b = name.ends_with(kLoraBSuffix);
  if (tensor.shape.size() != 2 || tensor.shape[is_lora_b ? 1 : 0] % experts != 0)
    throw InputError("{}: {} has the shape {}, which is not for {} experts", tensor.path(), name, tensor.shape,
                     experts);
  tensor.shape[is_lora_b ? 1 : 0] /= experts;
  const int64_t per_expert = element_count(tensor.shape);
  tensor.shape.insert(tensor.shape.begin(), experts);
  if (!is_lora_b) return tensor;
  tensor.pieces[0].decode = [in_file = found.mapped(), per_expert, experts](int64_t first, int64_t count) {
    const Tensor wanted = in_file.read_all()
                              .view({per_expert, experts})
                              .slice(1, first / per_expert, ceil_div(first + count, per_expert));
    return wanted.t().flatten().narrow(0, first % per_expert, count);
  };
  return tensor;
}

void put_fused(checkpoint::StoredTensors& stored, const std::string& name,
               std::optional<checkpoint::StoredTensor> fused) {
  if (fused && !stored.emplace(name, *fused).second)
    throw InputError("{}: has {} both fused and for each expert", fused->path(), name);
}

// Turns a tensor of [experts, inputs, outputs] into one of [experts, outputs, inputs]. A matrix is read whole, and kept
// only until its last element has been read.
void transpose_matrices(checkpoint::StoredTensor& tensor) {
  struct Latest {
    int64_t expert = -1;
    Tensor values;
  };
  const checkpoint::StoredTensor in_file = tensor;
  const int64_t size = tensor.shape[1] * tensor.shape[2];
  std::swap(tensor.shape[1], tensor.shape[2]);
  tensor.pieces[0].decode = [in_file, size, latest = std::make_shared<Latest>()](int64_t first, int64_t count) {
    std::vector<Tensor> runs;
    for (int64_t at = first; at < first + count; at += runs.back().numel()) {
      if (latest->expert != at / size) {
        const Tensor matrix = at::empty({in_file.shape[1], in_file.shape[2]}, ops::scalar_type(in_file.dtype()));
        in_file.read(at / size * size, matrix);
        *latest = {at / size, matrix.t().flatten()};
      }
      runs.push_back(latest->values.slice(0, at % size, at % size + first + count - at).to(at::kFloat));
      if ((at + runs.back().numel()) % size == 0) *latest = {};
    }
    return at::cat(runs);
  };
}

// MXFP4 has the outputs first in any model.
bool has_inputs_first(const ModelConfig& config, const checkpoint::StoredTensor& tensor) {
  return config.first<MoeSpec>()->has_inputs_first && tensor.shape.size() == 3 &&
         tensor.pieces[0].quant_type == QuantType::none;
}

FilePart whole_part(const TensorSpec& tensor, const ModelConfig& config, std::string name) {
  return {.name = std::move(name),
          .shape = tensor.shape,
          .inputs_first = tensor.kind == TensorKind::experts && config.first<MoeSpec>()->has_inputs_first};
}

}  // namespace

ExpertMatrices matrices_of(const TensorSpec& tensor, const ModelConfig& config) {
  return matrices_named(tensor.name, config);
}

void fuse_expert_weights(checkpoint::StoredTensors& stored, const ModelConfig& config) {
  for (const ExpertMatrices& matrices : all_expert_matrices(config)) {
    const auto fused = stored.find(matrices.name);
    const Shape& shape = matrices.shape;
    const bool looks_transposed = fused != stored.end() && config.first<MoeSpec>()->may_have_inputs_first &&
                                  fused->second.shape != shape &&
                                  fused->second.shape == Shape{shape[0], shape[2], shape[1]};
    if (looks_transposed || (fused != stored.end() && has_inputs_first(config, fused->second)))
      transpose_matrices(fused->second);
    put_fused(stored, matrices.name, take_per_expert(stored, matrices, ".weight"));
  }
}

void fuse_expert_adapters(checkpoint::StoredTensors& stored, const ModelConfig& config, const AdapterConfig& adapter) {
  fuse_expert_weights(stored, config);
  for (const ExpertMatrices& matrices : all_expert_matrices(config)) {
    const std::optional<LoraShape> lora = adapter.of_experts(matrices.name, matrices.targets);
    if (!lora) continue;
    const std::string module = module_in_peft(matrices, config, adapter);
    for (const std::string& half : {kLoraASuffix, kLoraBSuffix})
      put_fused(stored, matrices.name + half, take_from_peft(stored, module + half, matrices.shape[0]));
    put_fused(stored, matrices.name + kLoraASuffix, take_per_expert(stored, matrices, kLoraASuffix));
    const auto pad_to_block_diagonal = [&](checkpoint::StoredTensor& lora_b, const std::string& own_module,
                                           int64_t block) {
      const double gain = lora->scale > 0 ? adapter.scale(own_module) / lora->scale : 1;
      put_on_diagonal(lora_b, block, std::ssize(matrices.projections), gain);
    };
    put_fused(stored, matrices.name + kLoraBSuffix,
              take_per_expert(stored, matrices, kLoraBSuffix, pad_to_block_diagonal));
  }
}

std::vector<FilePart> parts_in_model_files(const TensorSpec& tensor, const ModelConfig& config) {
  const auto in_files = [&](std::string name) { return name_in_files(std::move(name), *config.architecture); };
  if (tensor.kind != TensorKind::experts || config.first<MoeSpec>()->is_stacked_in_files)
    return {whole_part(tensor, config, in_files(tensor.name))};
  const ExpertMatrices matrices = matrices_of(tensor, config);
  const Shape shape{tensor.shape[1] / std::ssize(matrices.projections), tensor.shape[2]};
  std::vector<FilePart> parts;
  for (int64_t expert = 0; expert < tensor.shape[0]; ++expert) {
    for (const std::string& projection : matrices.projections) {
      parts.push_back({in_files(fmt::format("{}.{}.{}.weight", matrices.module(), expert, projection)), shape,
                       std::ssize(parts) * element_count(shape)});
    }
  }
  return parts;
}

FilePart part_in_adapter_file(const TensorSpec& tensor, const ModelConfig& config, const AdapterConfig& adapter) {
  const Shape& shape = tensor.shape;
  if (tensor.kind != TensorKind::expert_lora) return whole_part(tensor, config, tensor.name);
  const std::string module = module_in_peft(matrices_of(tensor, config), config, adapter);
  if (tensor.name.ends_with(kLoraASuffix)) return {module + kLoraASuffix, {shape[0] * shape[1], shape[2]}};
  return {.name = module + kLoraBSuffix, .shape = {shape[1], shape[2] * shape[0]}, .experts_last = true};
}

}  // namespace braid::model
