// Mistral is Llama with a sliding window.

#include "model/specs/decoder.h"

namespace braid::model {
namespace {

void describe(ConfigReader& config, ModelConfig& model) {
  const std::vector<AttentionSpec> attention = read_layer_types(
      config, model, read_attention(config, model), config.count("sliding_window", 0), [](int64_t) { return true; });
  const MlpSpec mlp = read_mlp(config);
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    model.blocks[layer] = pre_norm_block(model, attention[layer], mlp);
}

GgufMap gguf(ConfigReader& /*config*/, const ModelConfig& /*model*/) {
  return {.architecture = "llama", .interleaves_rope = true, .reads_rope_divisors = true};
}

}  // namespace

extern const Architecture kMistral{
    .model_type = "mistral",
    .class_name = "MistralForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "sliding_window": 4096})",
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
