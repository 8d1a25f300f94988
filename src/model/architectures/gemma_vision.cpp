#include <cmath>

#include "base/json.h"
#include "model/architectures/vision_towers.h"
#include "model/specs/tower_config.h"

// Gemma 3 has a SigLIP tower for squares of one size. Gemma 4's is built like its decoder, and takes any shape. The
// unified Gemma 4 has no encoder: it projects large patches straight to tokens.
namespace braid::model {
namespace {

TowerSpec gemma4_without_steps(ConfigReader& config, const ModelConfig& model, TowerSpec::Layers seeing_both_ways) {
  ConfigReader text = config.section("text_config");
  // A batch has the id 0 at an image's tokens, where transformers looks the padding token up.
  if (model.per_layer_width > 0) text.refuse_unless_number("pad_token_id", 0);
  const bool sees_both_ways = text.text("use_bidirectional_attention", "") == "vision";
  return {.processor = ProcessorKind::gemma4,
          .image_token = config.count("image_token_id", 258880, 0),
          .start_token = config.count("boi_token_id", 255999, 0),
          .end_token = config.count("eoi_token_id", 258882, 0),
          .has_channels_last = true,
          .seeing_whole_images = sees_both_ways ? seeing_both_ways : TowerSpec::no_layers};
}

void add_gemma4_block(TowerSpec& tower, ConfigReader& vision, const std::string& block, int64_t width) {
  const int64_t intermediate = vision.count("intermediate_size", 3072);
  const int64_t heads = vision.count("num_attention_heads", 12);
  const int64_t kv_heads = vision.count("num_key_value_heads", 12);
  const int64_t size = vision.count("head_dim", 64);
  if (heads % kv_heads != 0) vision.refuse("num_key_value_heads", "it must divide num_attention_heads");
  if (size % 4 != 0) vision.refuse("head_dim", "RoPE on two axes needs a multiple of 4");
  const auto wrapper = vision.flag("use_clipped_linears", false) ? LinearStep::clamps : LinearStep::plain;
  const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
    return LinearStep{block + name, inputs, outputs, false, wrapper};
  };
  const auto norm = [&](const char* name) { return NormSpec{block + name, vision.number("rms_norm_eps", 1e-6)}; };
  const AttentionStep attention{
      .qkv = {linear(".self_attn.q_proj", width, heads * size), linear(".self_attn.k_proj", width, kv_heads * size),
              linear(".self_attn.v_proj", width, kv_heads * size)},
      .out = linear(".self_attn.o_proj", heads * size, width),
      .heads = heads,
      .head_size = size,
      .scale = 1,
      .qk_norm = QkNormSpec{norm(".self_attn.q_norm"), norm(".self_attn.k_norm")}};
  const MlpStep mlp{.gate = linear(".mlp.gate_proj", width, intermediate),
                    .up = linear(".mlp.up_proj", width, intermediate),
                    .down = linear(".mlp.down_proj", intermediate, width)};
  const auto add_branch = [&](const char* before, const TowerStep& step, const char* after) {
    tower.steps.push_back(
        {ResidualStep{{{RmsNormStep{norm(before), width}}, step, {RmsNormStep{norm(after), width}}}}});
  };
  add_branch(".input_layernorm", {attention}, ".post_attention_layernorm");
  add_branch(".pre_feedforward_layernorm", {mlp}, ".post_feedforward_layernorm");
}

void add_embedder(TowerSpec& tower, ConfigReader& vision, const std::string& module, int64_t width, int64_t hidden) {
  tower.steps.push_back({RmsNormStep{{.epsilon = vision.number("rms_norm_eps", 1e-6)}, width}});
  tower.steps.push_back({LinearStep{module + ".embedding_projection", width, hidden, false}});
}

}  // namespace

TowerSpec describe_gemma3_tower(ConfigReader& config, const ModelConfig& model) {
  const Json fields = vision_config(config, R"({"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16})");
  ConfigReader vision(fields, config.origin() + ": vision_config");
  const auto token = [&](const std::string& name, int64_t fallback) {
    return config.count(name + "_token_index", config.count(name + "_token_id", fallback, 0), 0);
  };
  TowerSpec tower{.processor = ProcessorKind::gemma3,
                  .image_token = token("image", 262144),
                  .start_token = token("boi", 255999),
                  .end_token = token("eoi", 256000),
                  .seeing_whole_images = TowerSpec::all_layers};
  const int64_t width = add_siglip(tower, vision, "model.vision_tower", PositionsStep::interpolated);
  const int64_t tokens = config.count("mm_tokens_per_image", 256);
  const int64_t side = std::lround(std::sqrt(tokens));
  if (side * side != tokens || tower.view_side / tower.patch_side % side != 0)
    config.refuse("mm_tokens_per_image", "it must be a square whose side divides that of the patches");
  tower.merge_side = tower.view_side / tower.patch_side / side;
  const std::string projector = "model.multi_modal_projector";
  const NormSpec norm{projector + ".mm_soft_emb_norm", vision.number("layer_norm_eps", 1e-6), 1};
  tower.steps.push_back({MergeStep{1.0 / static_cast<double>(tower.merge_side * tower.merge_side)}});
  tower.steps.push_back({RmsNormStep{norm, width}});
  tower.steps.push_back({ProjectionStep{projector + ".mm_input_projection_weight", {width, model.hidden}}});
  return tower;
}

TowerSpec describe_gemma4_tower(ConfigReader& config, const ModelConfig& model) {
  const Json fields = vision_config(config, "{}");
  ConfigReader vision(fields, config.origin() + ": vision_config");
  vision.refuse_unless_text("hidden_activation", "gelu_pytorch_tanh");
  TowerSpec tower = gemma4_without_steps(config, model, TowerSpec::sliding_layers);
  tower.patch_side = vision.count("patch_size", 16);
  tower.merge_side = vision.count("pooling_kernel_size", 3);
  tower.rope = PatchRope::by_halves;
  tower.rope_theta = read_axial_theta(vision, 100);
  const int64_t width = vision.count("hidden_size", 768);
  const std::string module = "model.vision_tower";
  const Shape table{2, vision.count("position_embedding_size", 10240), width};
  tower.steps = {
      {LinearStep{module + ".patch_embedder.input_proj", 3 * tower.patch_side * tower.patch_side, width, false}},
      {PositionsStep{module + ".patch_embedder.position_embedding_table", table, PositionsStep::axes_first}}};
  for (int64_t index = 0; index < read_tower_depth(vision, "num_hidden_layers", 16); ++index)
    add_gemma4_block(tower, vision, fmt::format("{}.encoder.layers.{}", module, index), width);
  tower.steps.push_back({MergeStep{std::sqrt(width) / static_cast<double>(tower.merge_side * tower.merge_side)}});
  if (vision.flag("standardize", false)) tower.steps.push_back({StandardiseStep{module, width}});
  add_embedder(tower, vision, "model.embed_vision", width, model.hidden);
  return tower;
}

TowerSpec describe_gemma4_unified_tower(ConfigReader& config, const ModelConfig& model) {
  constexpr double kEpsilon = 1e-5;
  const Json fields = vision_config(config, "{}");
  ConfigReader vision(fields, config.origin() + ": vision_config");
  TowerSpec tower = gemma4_without_steps(config, model, TowerSpec::all_layers);
  tower.patch_side = vision.count("patch_size", 16) * vision.count("pooling_kernel_size", 3);
  // transformers lifts this model's window inside an image. That changes nothing for a view that fits the window.
  if (tower.seeing_whole_images != TowerSpec::no_layers)
    tower.longest_view = config.section("text_config").count("sliding_window", 1024);
  const int64_t inputs = 3 * tower.patch_side * tower.patch_side;
  const int64_t width = vision.count("mm_embed_dim", 3840);
  const std::string module = "model.embed_vision";
  const Shape table{vision.count("mm_posemb_size", 1120), 2, width};
  tower.steps = {{LayerNormStep{module + ".patch_ln1", inputs, kEpsilon}},
                 {LinearStep{module + ".patch_dense", inputs, width}},
                 {LayerNormStep{module + ".patch_ln2", width, kEpsilon}},
                 {PositionsStep{module + ".pos_embedding", table, PositionsStep::axes_second}},
                 {LayerNormStep{module + ".pos_norm", width, kEpsilon}}};
  add_embedder(tower, vision, module + ".multimodal_embedder", width, model.hidden);
  return tower;
}

}  // namespace braid::model
