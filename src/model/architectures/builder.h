#pragma once

#include "model/architectures/adapter_config.h"
#include "model/architectures/group_layout.h"
#include "model/architectures/model_config.h"
#include "model/layers/experts.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual.h"
#include "model/layers/token_rows.h"

namespace braid::model {

// Every supported architecture uses these module names.
inline const std::string kEmbeddingModule = "model.embed_tokens";
inline const std::string kHeadModule = "lm_head";

inline const std::string kRouterBiasSuffix = ".e_score_correction_bias";
inline const std::string kMagnitudeSuffix = ".lora_magnitude_vector";
// PEFT calls this tensor a delta, but it holds the trained rows themselves.
inline const std::string kTokenRowsSuffix = ".token_adapter.trainable_tokens_delta";

inline bool is_lora(const TensorSpec& tensor) {
  return tensor.name.ends_with(".lora_A.weight") || tensor.name.ends_with(".lora_B.weight") ||
         tensor.name.ends_with(kMagnitudeSuffix);
}

// Whether the tensor exists only in an adapter, and not in a merged model.
inline bool is_only_in_adapter(const TensorSpec& tensor) {
  return is_lora(tensor) || tensor.name.ends_with(kTokenRowsSuffix);
}

// The prefix of a served adapter's tensor names.
inline std::string served_prefix(size_t index) {
  return "served." + std::to_string(index) + ".";
}

// One tensor that has a matrix for each expert, as transformers fuses them.
struct ExpertMatrices {
  std::string moe;
  std::string name;
  Shape shape;                           // [experts, outputs, inputs]
  std::vector<const char*> projections;  // the projections that are fused along the outputs

  std::string module() const { return moe + ".experts"; }
};

// Returns the gate_up and down tensors of an MoE module such as model.layers.0.mlp.
std::array<ExpertMatrices, 2> expert_matrices(const ModelConfig& config, const std::string& moe);
std::vector<ExpertMatrices> all_expert_matrices(const ModelConfig& config);
// Only training calls this. An adapter that an older PEFT trained with dropout on experts can still be loaded.
void refuse_dropout_on_experts(const AdapterConfig& adapter, const ModelConfig& config);

// Which parameters are trainable: those that the adapter names, or without an adapter, all or none.
struct Tuning {
  bool everything = false;
  std::optional<AdapterConfig> adapter;
  QuantType quant_type = QuantType::none;  // the quantisation of the blocks' frozen matrices
  std::vector<AdapterConfig> served{};     // in place of `adapter`: several, of which each request chooses one
  nn::Balancing balancing{};
};

struct AttentionKind {
  int64_t window = 0;
  bool qk_norm = false;
  bool rotates = true;  // must be true with qk_norm, which is fused with RoPE
};

class ModelBuilder;

// Builds layers whose module names share one prefix.
class Scope {
 public:
  Scope(ModelBuilder& builder, std::string prefix) : builder_(builder), prefix_(std::move(prefix)) {}

  nn::RmsNorm norm(const std::string& name) const;
  std::unique_ptr<nn::Layer> attention(const std::string& name, AttentionKind kind) const;
  std::unique_ptr<nn::Layer> latent_attention(const std::string& name) const;
  std::unique_ptr<nn::Layer> mlp(const std::string& name) const;
  std::unique_ptr<nn::Layer> moe(const std::string& name) const;  // in moe_builder.cpp

 private:
  ModelBuilder& builder_;
  std::string prefix_;
};

// Builds a model from the layers and names that an architecture lists. Weight fusion, freezing, tying and LoRA all
// happen here.
class ModelBuilder {
 public:
  ModelBuilder(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy)
      : config_(config), tuning_(tuning), layout_(config.hidden, tuning.quant_type, strategy) {}

  void embedding(const std::string& module);
  Scope block(const std::string& list, int64_t index);
  void residual(nn::RmsNorm norm, std::unique_ptr<nn::Layer> branch);  // adds a branch to the latest block
  void head(const std::string& norm_module, const std::string& module);
  nn::Model finish();

 private:
  friend class Scope;

  struct Projection {
    std::string module;
    int64_t outputs;
    bool may_quantise = true;
  };

  GroupLayout::Role role(const std::string& module) const;
  bool adapts(const std::string& module) const { return tuning_.adapter && tuning_.adapter->adapts(module); }
  nn::RmsNorm norm(const std::string& module, int64_t size);
  nn::TokenRows token_rows(const std::string& module, const nn::Param& table);
  nn::Linear linear(const std::vector<Projection>& projections, int64_t inputs, bool bias);
  void add_adapters(nn::Linear& linear, const AdapterConfig& adapter, const std::string& prefix,
                    const std::vector<Projection>& projections, int64_t inputs);

  std::unique_ptr<nn::GatedMlp> gated_mlp(const std::string& module, int64_t intermediate);

  // In moe_builder.cpp.
  nn::Linear gate_linear(const std::string& module, int64_t outputs);
  nn::Router router(const std::string& moe);
  nn::ExpertLinear expert_linear(const ExpertMatrices& matrices);

  const ModelConfig& config_;
  const Tuning& tuning_;
  GroupLayout layout_;
  std::vector<std::unique_ptr<nn::Layer>> units_;
  nn::Residual* block_ = nullptr;
  nn::Param embedding_;
  nn::TokenRows embedding_rows_;
  int64_t routers_ = 0;
};

}  // namespace braid::model
