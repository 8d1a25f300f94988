#pragma once

#include <functional>

#include "model/specs/architecture.h"

// The config fields that most decoders share, and the blocks that most are made of. This is the one header that an
// architecture's file includes.
namespace braid::model {

// Reads the sizes, the embedding and the head. The result has an empty block for each layer. `architecture` is the one
// that config.json names, and `config` is its text_config if it is a wrapper.
ModelConfig read_decoder(ConfigReader& config, const Architecture& architecture);

// Returns attention with the config's heads and RoPE, and with no window, norms or biases.
AttentionSpec read_attention(ConfigReader& config, const ModelConfig& model, const char* head_size_key = "head_dim");
// The same, with biases on all four projections if attention_bias is set.
AttentionSpec read_attention_with_bias(ConfigReader& config, const ModelConfig& model);

// Returns each layer's attention. The layers that layer_types calls sliding, or without that field those that
// `slides_by_default` picks, get the window, and their own RoPE if the architecture has one for each layer type.
std::vector<AttentionSpec> read_layer_types(ConfigReader& config, const ModelConfig& model, const AttentionSpec& full,
                                            int64_t window, const std::function<bool(int64_t)>& slides_by_default);

// How to read each type of layer that a hybrid model has. A type that no layer has is never read.
using NamedLayers = std::map<std::string, std::function<LayerSpec()>>;
// Returns a layer of the type that `key` lists for each block. Without that field, `by_default` names the type.
std::vector<LayerSpec> read_layers(ConfigReader& config, const ModelConfig& model, const NamedLayers& known,
                                   const std::function<std::string(int64_t)>& by_default,
                                   const char* key = "layer_types");

// Throws unless the range of Mamba-2's step sizes is the usual one, from 0 to infinity.
void refuse_step_limits(ConfigReader& config, const char* key = "time_step_limit");

// Reads the length of a causal convolution.
int64_t read_conv_taps(ConfigReader& config, const char* key, int64_t fallback);

MlpSpec read_mlp(ConfigReader& config, const char* activation_key = "hidden_act",
                 const char* size_key = "intermediate_size");

// Reads a dropout probability that Braid does not apply. A model that has one can be run, and not trained.
void read_training_noise(ConfigReader& config, ModelConfig& model, const char* key);

// Returns a norm like the model's final one, with its epsilon and offset.
NormSpec norm_named(const ModelConfig& model, std::string module);

// Returns Llama's block, which has a norm before the mixer and another before the MLP.
BlockSpec pre_norm_block(const ModelConfig& model, LayerSpec mixer, LayerSpec mlp);

}  // namespace braid::model
