#include "model/specs/tower_config.h"

namespace braid::model {

int64_t read_tower_depth(ConfigReader& vision, const char* key, int64_t fallback) {
  constexpr int64_t kMostBlocks = 4096;
  const int64_t depth = vision.count(key, fallback);
  if (depth > kMostBlocks) vision.refuse(key, fmt::format("the limit is {}", kMostBlocks));
  return depth;
}

int64_t read_head_size(ConfigReader& vision, const char* heads_key, int64_t heads, int64_t width, int64_t multiple) {
  if (width % (heads * multiple) != 0)
    vision.refuse(heads_key, fmt::format("it must divide hidden_size into heads of a multiple of {}", multiple));
  return width / heads;
}

double read_axial_theta(ConfigReader& vision, double fallback) {
  ConfigReader rope = vision.section("rope_parameters");
  if (rope.text("rope_type", "default") != "default") rope.refuse_unless_text("rope_type", "axial");
  return rope.positive("rope_theta", vision.positive("rope_theta", fallback));
}

int64_t add_siglip(TowerSpec& tower, ConfigReader& vision, const std::string& module, PositionsStep::Kind positions) {
  vision.refuse_unless_number("num_channels", 3);
  vision.refuse_unless_text("hidden_act", "gelu_pytorch_tanh");
  const int64_t width = vision.count("hidden_size");
  const int64_t intermediate = vision.count("intermediate_size", 3072);
  const int64_t heads = vision.count("num_attention_heads");
  const int64_t head_size = read_head_size(vision, "num_attention_heads", heads, width, 1);
  const double epsilon = vision.number("layer_norm_eps", 1e-6);
  tower.patch_side = vision.count("patch_size");
  tower.view_side = vision.count("image_size", 224);
  if (tower.view_side % tower.patch_side != 0) vision.refuse("image_size", "it must be a multiple of patch_size");
  const int64_t side = tower.view_side / tower.patch_side;

  const std::string patches = module + ".embeddings.patch_embedding";
  tower.steps = {
      {ProjectionStep{patches + ".weight", {width, 3, tower.patch_side, tower.patch_side}, patches + ".bias"}},
      {PositionsStep{module + ".embeddings.position_embedding.weight", {side * side, width}, positions}}};
  for (int64_t index = 0; index < read_tower_depth(vision, "num_hidden_layers", 12); ++index) {
    const std::string block = fmt::format("{}.encoder.layers.{}", module, index);
    const auto square = [&](const char* name) { return LinearStep{block + ".self_attn." + name, width, width}; };
    const AttentionStep attention{.qkv = {square("q_proj"), square("k_proj"), square("v_proj")},
                                  .out = square("out_proj"),
                                  .heads = heads,
                                  .head_size = head_size};
    const MlpStep mlp{.up = {block + ".mlp.fc1", width, intermediate},
                      .down = {block + ".mlp.fc2", intermediate, width}};
    tower.steps.push_back({ResidualStep{{{LayerNormStep{block + ".layer_norm1", width, epsilon}}, {attention}}}});
    tower.steps.push_back({ResidualStep{{{LayerNormStep{block + ".layer_norm2", width, epsilon}}, {mlp}}}});
  }
  tower.steps.push_back({LayerNormStep{module + ".post_layernorm", width, epsilon}});
  return width;
}

Json vision_config(ConfigReader& config, std::string_view defaults) {
  if (config.find("vision_config") == nullptr) config.refuse("vision_config", "the model has no vision tower");
  ConfigReader given = config.section("vision_config");
  given.refuse_unless_number("attention_dropout", 0);
  Json filled = Json::parse(defaults);
  filled.update(given.object());
  return filled;
}

}  // namespace braid::model
