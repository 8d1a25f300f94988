// SmolLM3 is Llama with no RoPE in some layers. By default only those layers have the sliding window.

#include "model/specs/decoder.h"

namespace braid::model {
namespace {

std::vector<int64_t> read_layers_with_rope(ConfigReader& config, int64_t layers) {
  const int64_t interval = config.count("no_rope_layer_interval", 4);
  // Despite the field's name, a 1 marks a layer that has RoPE.
  std::vector<int64_t> has_rope = config.counts("no_rope_layers", 0);
  if (has_rope.empty()) {
    for (int64_t layer = 0; layer < layers; ++layer) has_rope.push_back((layer + 1) % interval != 0);
  }
  if (std::ssize(has_rope) < layers) config.refuse("no_rope_layers", "it must have one entry for each layer");
  return has_rope;
}

void describe(ConfigReader& config, ModelConfig& model) {
  const std::vector<int64_t> has_rope = read_layers_with_rope(config, model.layers());
  const int64_t window = config.flag("use_sliding_window", false) ? config.count("sliding_window", 0) : 0;
  std::vector<AttentionSpec> attention = read_layer_types(config, model, read_attention_with_bias(config, model),
                                                          window, [&](int64_t layer) { return has_rope[layer] == 0; });
  MlpSpec mlp = read_mlp(config);
  mlp.bias = config.flag("mlp_bias", false);
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    if (has_rope[layer] == 0) attention[layer].rope.reset();
    model.blocks[layer] = pre_norm_block(model, attention[layer], mlp);
  }
}

GgufMap gguf(ConfigReader& config, const ModelConfig& model) {
  for (int64_t layer = 0; const AttentionSpec* attention : model.all<AttentionSpec>()) {
    ++layer;
    if (attention->rope.has_value() == (layer % 4 == 0))
      config.refuse("no_rope_layers", "in llama.cpp's smollm3, only every fourth layer has no RoPE");
  }
  return {.architecture = "smollm3", .interleaves_rope = true};
}

}  // namespace

extern const Architecture kSmolLm3{
    .model_type = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "tie_word_embeddings": true})",
    .rope = {.theta = 2e6},
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
