#pragma once

#include <string>
#include <variant>

#include "base/specs/op_specs.h"

// Layers described by values. An architecture lists them, and the builder turns them into layers with weights. A
// `module` is the name that transformers gives the layer within its parent, and the defaults are Llama's.
namespace braid::model {

// RMSNorm: x / rms(x) * (offset + weight).
struct NormSpec {
  std::string module;
  double epsilon = 0;
  double offset = 0;

  bool operator==(const NormSpec&) const = default;
};

enum class RopeType { unscaled, linear, llama3, yarn, longrope, proportional };

// A RoPE table, and the parameters that it was computed from, which GGUF stores in its place.
struct RopeSpec {
  RopeFrequencies frequencies;
  RopeType type = RopeType::unscaled;
  double theta = 0;
  double factor = 1;
  double original_context = 0;  // original_max_position_embeddings, for YaRN and LongRoPE
  bool has_usual_betas = true;  // YaRN's beta_fast and beta_slow are the defaults
  bool truncates = true;        // YaRN rounds the ends of its band to whole pairs
  double score_gain = 1;        // YaRN's mscale_all_dim, which latent attention applies to its whole scores

  bool operator==(const RopeSpec&) const = default;
};

// The RMSNorms of the queries and keys, which come before RoPE.
struct QkNormSpec {
  NormSpec q;
  NormSpec k;
  bool across_heads = false;  // one norm covers all of a token's heads; otherwise each head is normalised alone

  bool operator==(const QkNormSpec&) const = default;
};

// Logits whose sigmoids multiply attention's output.
enum class OutputGate {
  none,
  per_element,  // q_proj gives each head its gates after its query
  per_head,     // a fourth projection gives each head one
};

// Where an attention layer's keys and values come from.
enum class KeysAndValues {
  projected,
  one_projection,    // the values are the keys as they were projected, before their norm and RoPE
  of_earlier_layer,  // which has normalised and rotated them
};

constexpr int64_t projections_for(KeysAndValues source) {
  if (source == KeysAndValues::of_earlier_layer) return 0;
  return source == KeysAndValues::projected ? 2 : 1;
}

// Causal grouped-query self-attention.
struct AttentionSpec {
  std::string module = "self_attn";
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  AttentionScores scores{};  // the sliding window, the scale and the softcap
  std::optional<RopeSpec> rope{};
  std::optional<QkNormSpec> qk_norm{};
  std::optional<double> value_norm_epsilon{};   // if set, each head of values gets an RMSNorm with no weight
  std::optional<RopeFrequencies> query_rope{};  // set if the queries' RoPE differs from the keys'
  KeysAndValues source = KeysAndValues::projected;
  // If set, the name under which the layer receives its keys and values, or passes its own to later layers.
  std::string shared_as{};
  bool has_sinks = false;  // each head has a logit that joins its softmax
  OutputGate output_gate = OutputGate::none;
  bool qkv_bias = false;
  bool out_bias = false;
  std::vector<std::string> qkv_modules{"q_proj", "k_proj", "v_proj"};  // or one module that holds them all
  std::string out_module = "o_proj";

  bool operator==(const AttentionSpec&) const = default;
};

struct LatentSizes {
  int64_t query_rank = 0;  // 0 if queries are projected in one step
  int64_t kv_rank = 0;
  // Sizes of one head:
  int64_t plain = 0;  // the part of its query and key without RoPE (qk_nope_head_dim)
  int64_t rotated = 0;
  int64_t value = 0;
  bool interleaved = false;  // RoPE pairs adjacent elements, not the two halves
  double score_scale = 1;

  int64_t query() const { return plain + rotated; }
  // The kernels need one head size for queries, keys and values, so the shorter ones are zero-padded.
  int64_t padded() const { return std::max(query(), value); }
  bool operator==(const LatentSizes&) const = default;
};

// DeepSeek's multi-head latent attention (MLA).
struct LatentAttentionSpec {
  std::string module = "self_attn";
  int64_t heads = 0;
  LatentSizes sizes;
  RopeSpec rope;
  double norm_epsilon = 0;  // for the norms of the latents
  bool bias = false;

  bool operator==(const LatentAttentionSpec&) const = default;
};

// The heads of a scan. Neighbouring value heads share a key head, which has the queries too.
struct ScanSizes {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;

  int64_t keys() const { return key_heads * key_size; }
  int64_t values() const { return value_heads * value_size; }
  int64_t state_elements() const { return values() * key_size; }
  bool operator==(const ScanSizes&) const = default;
};

// Linear attention by the gated delta rule, after a short convolution.
struct GatedDeltaSpec {
  std::string module = "linear_attn";
  ScanSizes sizes;
  int64_t conv_taps = 0;
  double norm_epsilon = 0;
  Gate output_gate = Gate::silu;
  bool is_grouped_by_key_head = false;  // it has in_proj_qkvz and in_proj_ba, as Qwen3-Next does

  bool operator==(const GatedDeltaSpec&) const = default;
};

// Mamba-2. Its groups are the key heads, and its state size is the key size.
struct Mamba2Spec {
  std::string module = "mamba";
  ScanSizes sizes;
  int64_t conv_taps = 0;
  double norm_epsilon = 0;
  bool conv_bias = false;
  bool projection_bias = false;

  bool operator==(const Mamba2Spec&) const = default;
};

// LFM's gated short convolution.
struct ShortConvSpec {
  std::string module = "conv";
  int64_t conv_taps = 0;
  bool bias = false;

  bool operator==(const ShortConvSpec&) const = default;
};

// down(activation(gate(x)) * up(x)), or down(activation(up(x))) if the activation has no gate.
struct MlpSpec {
  std::string module = "mlp";
  int64_t intermediate = 0;
  Activation activation = Activation::silu;
  bool bias = false;
  std::vector<std::string> gate_up_modules{"gate_proj", "up_proj"};  // or one module that holds both
  std::string down_module = "down_proj";

  bool operator==(const MlpSpec&) const = default;
};

// The norms before and after a part of a layer.
struct NormsAround {
  NormSpec before;
  NormSpec after;

  bool operator==(const NormsAround&) const = default;
};

// A mixture of experts, each of which is an MLP.
struct MoeSpec {
  std::string module = "mlp";  // empty if its parts lie directly in the block
  RoutingRule rule;
  // One expert. Its module names are those of files that store each expert separately, and of PEFT's target_modules.
  MlpSpec expert;
  std::string router = "gate";
  std::string router_bias{};        // if set, the name of a bias that affects only the choice of experts
  double balance_coefficient = 0;   // the load-balancing loss coefficient in the model's config
  std::optional<MlpSpec> shared{};  // an expert that every token goes through
  std::string shared_gate{};        // if set, the module of one logit whose sigmoid scales the shared expert
  bool is_shared_outside = false;   // the shared expert's module is beside this one, in the block
  int64_t latent_size = 0;          // if not 0, the routed experts work at this width, between two projections
  bool is_stacked_in_files = false;
  bool has_inputs_first = false;       // unquantised files have each expert's matrices as [inputs, outputs]
  bool may_have_inputs_first = false;  // only some do, which their shapes show
  bool has_biases = false;             // the router's projection has one, and so does each expert's
  // If set, the router reads an RMSNorm of its input, whose weight has this name, divided by the root of its width.
  std::optional<NormSpec> router_norm{};
  std::string expert_scales{};  // if set, the name of a factor on each expert's routing weights
  std::optional<NormsAround> routed_norms{};
  std::optional<NormsAround> shared_norms{};
  // Whether PEFT's target_modules reach the experts and the router. If not, only its target_parameters do.
  bool in_target_modules = true;

  bool operator==(const MoeSpec&) const = default;
};

// Gates a block's per-layer input by a projection of the hidden states. Its modules lie directly in the block.
struct PerLayerGateSpec {
  std::string module{};

  bool operator==(const PerLayerGateSpec&) const = default;
};

using LayerSpec = std::variant<AttentionSpec, LatentAttentionSpec, GatedDeltaSpec, Mamba2Spec, ShortConvSpec, MlpSpec,
                               MoeSpec, PerLayerGateSpec>;

// Returns the full name of a module within its parent.
inline std::string module_in(const std::string& parent, const std::string& module) {
  return module.empty() ? parent : parent + "." + module;
}

// In a model with several residual streams, this takes the place of a norm. It gives its layer a weighted mean of the
// normalised streams, and decides how much of the layer's output each stream gets.
struct HyperConnectionSpec {
  std::string module;
  NormSpec norm;
  int64_t rank = 0;  // of the two projections that compute the mean's weights

  bool operator==(const HyperConnectionSpec&) const = default;
};

// x += scale * post_norm(layer(pre_norm(x))), where either norm may be absent.
struct ResidualSpec {
  std::optional<NormSpec> pre_norm{};
  std::optional<HyperConnectionSpec> connection{};
  LayerSpec layer;
  std::optional<NormSpec> post_norm{};
  double scale = 1;

  bool operator==(const ResidualSpec&) const = default;
};

// A transformer block: its residual branches, in order.
using BlockSpec = std::vector<ResidualSpec>;

}  // namespace braid::model
