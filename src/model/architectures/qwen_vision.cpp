#include <cmath>

#include "base/json.h"
#include "model/architectures/vision_towers.h"
#include "model/specs/tower_config.h"

// The tower of Qwen3-VL and Qwen3.5. It takes a whole image of any shape, and the decoder's positions have three axes.
namespace braid::model {
namespace {

constexpr double kQwenNormEpsilon = 1e-6;

// DeepStack's mergers normalise after they have merged the patches, and the final one before.
TowerSteps merger_steps(const std::string& module, int64_t width, int64_t merged, int64_t outputs, bool merges_first) {
  TowerSteps steps{{LayerNormStep{module + ".norm", merges_first ? merged : width, kQwenNormEpsilon}},
                   {LinearStep{module + ".linear_fc1", merged, merged}},
                   {ExactGeluStep()},
                   {LinearStep{module + ".linear_fc2", merged, outputs}}};
  steps.insert(steps.begin() + (merges_first ? 0 : 1), TowerStep{MergeStep()});
  return steps;
}

std::array<int64_t, 3> read_mrope_section(ConfigReader& config, std::array<int64_t, 3> section) {
  ConfigReader text = config.section("text_config");
  ConfigReader rope = text.section(text.find("rope_scaling") != nullptr ? "rope_scaling" : "rope_parameters");
  const std::vector<int64_t> given = rope.counts("mrope_section", 0);
  if (!given.empty() && given.size() != section.size()) rope.refuse("mrope_section", "it must be three counts");
  std::ranges::copy(given, section.begin());
  return section;
}

TowerSpec describe_qwen_tower(ConfigReader& config, const ModelConfig& model, bool has_deep_stack) {
  const Json fields = vision_config(config, R"({"deepstack_visual_indexes": [8, 16, 24]})");
  ConfigReader vision(fields, config.origin() + ": vision_config");
  vision.refuse_unless_number("in_channels", 3);
  vision.refuse_unless_text("hidden_act", "gelu_pytorch_tanh");
  if (vision.count("out_hidden_size", 3584) != model.hidden)
    vision.refuse("out_hidden_size", "it must be the text model's hidden_size");
  TowerSpec tower{.processor = ProcessorKind::qwen,
                  .patch_side = vision.count("patch_size", 16),
                  .merge_side = vision.count("spatial_merge_size", 2),
                  .frames = vision.count("temporal_patch_size", 2),
                  .rope = PatchRope::rows_then_columns,
                  .rope_theta = read_axial_theta(vision, 10000)};
  const int64_t width = vision.count("hidden_size", 1152);
  const int64_t merged = width * tower.merge_side * tower.merge_side;
  const int64_t intermediate = vision.count("intermediate_size", 4304);
  const int64_t heads = vision.count("num_heads", 16);
  const int64_t head_size = read_head_size(vision, "num_heads", heads, width, 4);
  const std::vector<int64_t> deep = has_deep_stack ? vision.counts("deepstack_visual_indexes", 0) : Shape();

  const std::string module = "model.visual";
  const Shape kernel{width, 3, tower.frames, tower.patch_side, tower.patch_side};
  tower.steps = {{ProjectionStep{module + ".patch_embed.proj.weight", kernel, module + ".patch_embed.proj.bias"}},
                 {PositionsStep{module + ".pos_embed.weight", {vision.count("num_position_embeddings", 2304), width}}}};
  for (int64_t index = 0; index < read_tower_depth(vision, "depth", 27); ++index) {
    const std::string block = fmt::format("{}.blocks.{}", module, index);
    const AttentionStep attention{.qkv = {{block + ".attn.qkv", width, 3 * width}},
                                  .out = {block + ".attn.proj", width, width},
                                  .heads = heads,
                                  .head_size = head_size};
    const MlpStep mlp{.up = {block + ".mlp.linear_fc1", width, intermediate},
                      .down = {block + ".mlp.linear_fc2", intermediate, width}};
    tower.steps.push_back({ResidualStep{{{LayerNormStep{block + ".norm1", width, kQwenNormEpsilon}}, {attention}}}});
    tower.steps.push_back({ResidualStep{{{LayerNormStep{block + ".norm2", width, kQwenNormEpsilon}}, {mlp}}}});
    if (const auto found = std::ranges::find(deep, index); found != deep.end()) {
      const std::string merger = fmt::format("{}.deepstack_merger_list.{}", module, found - deep.begin());
      tower.steps.push_back({DeepStackStep{merger_steps(merger, width, merged, model.hidden, true)}});
    }
  }
  if (tower.deep_stack_count() != std::ssize(deep) || std::ssize(deep) > model.layers())
    vision.refuse("deepstack_visual_indexes", "it must name distinct blocks, and no more than the decoder has");
  std::ranges::move(merger_steps(module + ".merger", width, merged, model.hidden, false),
                    std::back_inserter(tower.steps));
  return tower;
}

}  // namespace

TowerSpec describe_qwen3_vl_tower(ConfigReader& config, const ModelConfig& model) {
  TowerSpec tower = describe_qwen_tower(config, model, true);
  tower.image_token = config.count("image_token_id", 151655, 0);
  tower.mrope_section = read_mrope_section(config, {24, 20, 20});
  return tower;
}

TowerSpec describe_qwen3_5_tower(ConfigReader& config, const ModelConfig& model) {
  TowerSpec tower = describe_qwen_tower(config, model, false);
  tower.image_token = config.count("image_token_id", 248056, 0);
  tower.mrope_section = read_mrope_section(config, {11, 11, 10});
  return tower;
}

}  // namespace braid::model
