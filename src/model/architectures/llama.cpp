#include "model/specs/decoder.h"

namespace braid::model {
namespace {

void describe(ConfigReader& config, ModelConfig& model) {
  const AttentionSpec attention = read_attention_with_bias(config, model);
  MlpSpec mlp = read_mlp(config);
  mlp.bias = config.flag("mlp_bias", false);
  for (BlockSpec& block : model.blocks) block = pre_norm_block(model, attention, mlp);
}

GgufMap gguf(ConfigReader& /*config*/, const ModelConfig& /*model*/) {
  return {.architecture = "llama", .interleaves_rope = true, .reads_rope_divisors = true};
}

}  // namespace

extern const Architecture kLlama{
    .model_type = "llama",
    .class_name = "LlamaForCausalLM",
    .describe = describe,
    .gguf = gguf,
};

}  // namespace braid::model
