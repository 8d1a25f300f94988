#include "model/gguf/projector.h"

#include <regex>

#include "base/log.h"
#include "model/export/export.h"
#include "model/hf/tower_tensors.h"

namespace braid::gguf {
namespace {

using model::ProcessorKind;
using model::TowerSpec;

// Returns the first step of a kind, in the tower or inside one of its residual branches.
template <typename Step>
const Step* first_step(const model::TowerSteps& steps) {
  for (const model::TowerStep& step : steps) {
    const auto* residual = std::get_if<model::ResidualStep>(&step.kind);
    if (const Step* found = residual != nullptr ? first_step<Step>(residual->steps) : std::get_if<Step>(&step.kind))
      return found;
  }
  return nullptr;
}

// A block is two residual branches. Returns how many come before each DeepStack merger, and last how many there are.
std::vector<int64_t> blocks_before_mergers(const TowerSpec& tower) {
  std::vector<int64_t> counts;
  int64_t branches = 0;
  for (const model::TowerStep& step : tower.steps) {
    if (std::holds_alternative<model::ResidualStep>(step.kind)) ++branches;
    if (std::holds_alternative<model::DeepStackStep>(step.kind)) counts.push_back(branches / 2);
  }
  counts.push_back(branches / 2);
  return counts;
}

std::string name_in_projector(std::string name, const TowerSpec& tower) {
  static const auto kRules = std::to_array<std::pair<std::regex, const char*>>({
      {std::regex(R"(\.linear\.)"), "."},
      {std::regex(R"(.*\.(?:layers|blocks)\.(\d+)\.(?:self_attn\.|attn\.|mlp\.)?)"), "v.blk.$1."},
      {std::regex(R"((v\.blk\.\d+\.)([qkv])_proj)"), "$1attn_$2"},
      {std::regex(R"((v\.blk\.\d+\.)(qkv|q_norm|k_norm))"), "$1attn_$2"},
      {std::regex(R"((v\.blk\.\d+\.)(?:out_|o_)?proj)"), "$1attn_out"},
      {std::regex(R"((v\.blk\.\d+\.)(?:linear_)?fc1)"), "$1ffn_up"},
      {std::regex(R"((v\.blk\.\d+\.)(?:linear_)?fc2)"), "$1ffn_down"},
      {std::regex(R"((v\.blk\.\d+\.)(gate|up|down)_proj)"), "$1ffn_$2"},
      {std::regex(R"((v\.blk\.\d+\.)(?:layer_)?norm([12]))"), "$1ln$2"},
      {std::regex("input_layernorm"), "ln1"},
      {std::regex("pre_feedforward_layernorm"), "ln2"},
      {std::regex("post_attention_layernorm"), "attn_post_norm"},
      {std::regex("post_feedforward_layernorm"), "ffn_post_norm"},
      {std::regex(R"(.*\.(patch_embedding|patch_embed\.proj|input_proj)\.)"), "v.patch_embd."},
      {std::regex(R"(.*\.(position_embedding|pos_embed).*)"), "v.position_embd.weight"},
      {std::regex(R"(.*\.(post_layernorm|merger\.norm))"), "v.post_ln"},
      {std::regex(R"(.*\.merger\.linear_fc1)"), "mm.0"},
      {std::regex(R"(.*\.merger\.linear_fc2)"), "mm.2"},
      {std::regex(R"(.*\.modality_projection\.proj)"), "mm.model.fc"},
      {std::regex(R"(.*\.(mm_input_projection_weight|embedding_projection\.weight))"), "mm.input_projection.weight"},
      {std::regex(R"(.*\.mm_soft_emb_norm)"), "mm.soft_emb_norm"},
      {std::regex(R"(.*\.std_)"), "v.std_"},
  });
  for (const auto& [pattern, replacement] : kRules) name = std::regex_replace(name, pattern, replacement);
  // llama.cpp numbers a DeepStack merger by the block that it follows.
  if (std::smatch merger; std::regex_match(name, merger, std::regex(R"(.*_list\.(\d+)\.(?:linear_)?(.*))")))
    return fmt::format("v.deepstack.{}.{}", blocks_before_mergers(tower)[std::stoi(merger[1])] - 1, merger.str(2));
  return name;
}

void add_tensors(std::vector<FileTensor>& tensors, const model::Pretrained& pretrained, const TensorSpec& tensor,
                 const TensorType& linear_type) {
  const TowerSpec& tower = *pretrained.config.tower;
  const std::string name = name_in_projector(tensor.name, tower);
  const auto add = [&](std::string own_name, Shape shape, const TensorType& type, const auto& rearranged) {
    const auto produce = [&pretrained, &tensor, rearranged](const TensorType& held_as, const RowSink& sink) {
      const Tensor values = rearranged(model::whole_model_tensor(pretrained, tensor.name, DType::f32)).contiguous();
      const std::span<const float> rows(values.const_data_ptr<float>(), values.numel());
      if (&held_as != &kF32 && !held_as.holds(largest_magnitude(rows)))
        throw InputError("{} has a value that {} cannot hold; use --type {}", tensor.name, held_as.name, kF32.name);
      sink(rows);
    };
    tensors.push_back({std::move(own_name), std::move(shape), &type, produce});
  };
  if (name != "v.patch_embd.weight") {
    const int offset = name == "mm.soft_emb_norm.weight" ? 1 : 0;
    return add(name, tensor.shape.empty() ? Shape{1} : tensor.shape,
               tensor.kind == TensorKind::linear ? linear_type : kF32,
               [offset](const Tensor& values) { return values.add(offset); });
  }
  // llama.cpp has a convolution for each frame.
  const int64_t side = tower.patch_side;
  for (int64_t frame = 0; frame < tower.frames; ++frame) {
    add(frame == 0 ? name : fmt::format("{}.{}", name, frame), {tensor.shape[0], vision::kChannels, side, side}, kF32,
        [&tower, side, frame](const Tensor& values) {
          return tower.has_channels_last
                     ? values.view({-1, side, side, vision::kChannels}).permute({0, 3, 1, 2})
                     : values.view({-1, vision::kChannels, tower.frames, side, side}).select(2, frame);
        });
  }
}

Metadata keys_of(const model::Pretrained& pretrained, const model::AttentionStep& attention) {
  const TowerSpec& tower = *pretrained.config.tower;
  const vision::Processor& processor = pretrained.source.images->required();
  const auto kind = static_cast<int>(tower.processor);
  Metadata keys{
      {"general.architecture", std::string("clip")},
      {"general.type", std::string("mmproj")},
      {"clip.projector_type", std::string(std::array{"idefics3", "qwen3vl_merger", "gemma3", "gemma4v"}[kind])},
      {"clip.has_vision_encoder", true},
      {"clip.use_gelu", true}};
  const auto set = [&](const char* key, int64_t count) {
    keys[fmt::format("clip.vision.{}", key)] = static_cast<uint32_t>(count);
  };
  const Shape& places = first_step<model::PositionsStep>(tower.steps)->shape;
  const int64_t side = places.size() == 2 ? std::lround(std::sqrt(places[0])) : tower.merge_side;
  set("image_size", side * tower.patch_side);
  set("patch_size", tower.patch_side);
  set("embedding_length", attention.out.outputs);
  set("feed_forward_length", first_step<model::MlpStep>(tower.steps)->up.outputs);
  set("block_count", blocks_before_mergers(tower).back());
  set("projection_dim", pretrained.config.hidden);
  set("attention.head_count", attention.heads);
  set(tower.processor == ProcessorKind::qwen ? "spatial_merge_size" : "projector.scale_factor", tower.merge_side);
  if (tower.processor == ProcessorKind::idefics3) set("preproc_image_size", processor.longest_side());
  const double epsilon =
      attention.qk_norm ? attention.qk_norm->q.epsilon : first_step<model::LayerNormStep>(tower.steps)->epsilon;
  keys["clip.vision.attention.layer_norm_epsilon"] = static_cast<float>(epsilon);

  // llama.cpp normalises values from 0 to 1, and its Gemma 4 then maps those onto -1 to 1.
  const bool is_mapped = tower.processor == ProcessorKind::gemma4;
  std::vector<float> means;
  std::vector<float> deviations;
  for (int64_t channel = 0; channel < vision::kChannels; ++channel) {
    means.push_back((processor.mean[channel] - (is_mapped ? processor.deviation[channel] : 0)) / 255);
    deviations.push_back(processor.deviation[channel] * (is_mapped ? 2.F : 1.F) / 255);
  }
  keys["clip.vision.image_mean"] = means;
  keys["clip.vision.image_std"] = deviations;
  return keys;
}

// Returns what llama.cpp takes for granted and this tower lacks, or nothing.
std::string_view obstacle_in(const TowerSpec& tower, const model::AttentionStep* attention) {
  if (attention == nullptr) return "it has no tower without an encoder";
  if (attention->heads * attention->head_size != attention->out.outputs ||
      attention->qkv.front().outputs != attention->qkv.back().outputs)
    return "it needs as many heads of keys as of queries, which add up to the tower's width";
  if (tower.processor == ProcessorKind::qwen &&
      (tower.merge_side != 2 || tower.frames != 2 || tower.rope_theta != 10000))
    return "it needs Qwen's usual spatial_merge_size, temporal_patch_size and rope_theta";
  if (tower.processor == ProcessorKind::gemma4 && tower.rope_theta != 100) return "it needs Gemma's usual rope_theta";
  return "";
}

}  // namespace

std::optional<Projector> projector_of(const model::Pretrained& pretrained, const TensorType& type) {
  const TowerSpec& tower = *pretrained.config.tower;
  const auto* attention = first_step<model::AttentionStep>(tower.steps);
  if (const std::string_view obstacle = obstacle_in(tower, attention); !obstacle.empty()) {
    log::warn("the GGUF export takes only text, since llama.cpp cannot run this vision tower: {}", obstacle);
    return std::nullopt;
  }
  Projector projector{.metadata = keys_of(pretrained, *attention)};
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (!tensor.is_only_in_adapter() && model::is_in_vision_tower(pretrained.config, tensor.name))
        add_tensors(projector.tensors, pretrained, tensor, type);
    }
  }
  if (tower.processor == ProcessorKind::qwen || tower.processor == ProcessorKind::gemma4) {
    log::note("llama.cpp sizes images by its own limits. To keep this model's, give it --image-max-tokens {}.",
              pretrained.source.images->required().most_view_tokens());
  }
  return projector;
}

}  // namespace braid::gguf
