#include "model/architectures/builder.h"

#include <cmath>

#include "base/error.h"
#include "model/layers/attention.h"
#include "model/layers/embedding.h"
#include "model/layers/head.h"
#include "model/layers/tiled.h"

namespace braid::model {

using Role = GroupLayout::Role;

nn::RmsNorm Scope::norm(const std::string& name) const {
  return builder_.norm(prefix_ + name, builder_.config_.hidden);
}

std::unique_ptr<nn::Layer> Scope::attention(const std::string& name, AttentionKind kind) const {
  const ModelConfig& config = builder_.config_;
  const std::string module = prefix_ + name;
  const int64_t queries = config.query_heads * config.head_size;
  const int64_t keys = config.kv_heads * config.head_size;
  builder_.layout_.mark_as_attending(kind.window, 2 * keys);
  auto layer = std::make_unique<nn::Attention>();
  layer->query_heads = config.query_heads;
  layer->kv_heads = config.kv_heads;
  layer->head_size = config.head_size;
  layer->window = kind.window;
  layer->rotates = kind.rotates;
  layer->qkv_projection =
      builder_.linear({{module + ".q_proj", queries}, {module + ".k_proj", keys}, {module + ".v_proj", keys}},
                      config.hidden, config.qkv_bias);
  layer->out_projection = builder_.linear({{module + ".o_proj", config.hidden}}, queries, config.out_bias);
  if (kind.qk_norm) {
    layer->q_norm = builder_.norm(module + ".q_norm", config.head_size);
    layer->k_norm = builder_.norm(module + ".k_norm", config.head_size);
  }
  return layer;
}

std::unique_ptr<nn::Layer> Scope::latent_attention(const std::string& name) const {
  // transformers uses this epsilon for the latent norms, whatever the config says.
  constexpr double kLatentEpsilon = 1e-6;
  const ModelConfig& config = builder_.config_;
  const nn::LatentSizes& sizes = *config.latent;
  const std::string module = prefix_ + name;
  const int64_t heads = config.query_heads;
  builder_.layout_.mark_as_attending(0, 2 * heads * sizes.padded());

  auto layer = std::make_unique<nn::LatentAttention>();
  layer->heads = heads;
  layer->sizes = sizes;
  const ModelBuilder::Projection to_kv{module + ".kv_a_proj_with_mqa", sizes.kv_rank + sizes.rotated};
  if (sizes.query_rank > 0) {
    layer->to_latents =
        builder_.linear({{module + ".q_a_proj", sizes.query_rank}, to_kv}, config.hidden, config.qkv_bias);
    layer->query_norm = {builder_.norm(module + ".q_a_layernorm", sizes.query_rank).scale, kLatentEpsilon};
    layer->to_queries = builder_.linear({{module + ".q_b_proj", heads * sizes.query()}}, sizes.query_rank, false);
  } else {
    layer->to_latents = builder_.linear({{module + ".q_proj", heads * sizes.query()}, to_kv}, config.hidden, false);
  }
  layer->kv_norm = {builder_.norm(module + ".kv_a_layernorm", sizes.kv_rank).scale, kLatentEpsilon};
  layer->to_keys_and_values =
      builder_.linear({{module + ".kv_b_proj", heads * (sizes.plain + sizes.value)}}, sizes.kv_rank, false);
  layer->out_projection = builder_.linear({{module + ".o_proj", config.hidden}}, heads * sizes.value, config.out_bias);
  return layer;
}

std::unique_ptr<nn::Layer> Scope::mlp(const std::string& name) const {
  return std::make_unique<nn::Tiled>(builder_.gated_mlp(prefix_ + name, builder_.config_.intermediate));
}

std::unique_ptr<nn::GatedMlp> ModelBuilder::gated_mlp(const std::string& module, int64_t intermediate) {
  auto layer = std::make_unique<nn::GatedMlp>();
  layer->gate_up = linear({{module + ".gate_proj", intermediate}, {module + ".up_proj", intermediate}}, config_.hidden,
                          config_.mlp_bias);
  layer->down = linear({{module + ".down_proj", config_.hidden}}, intermediate, config_.mlp_bias);
  return layer;
}

void ModelBuilder::embedding(const std::string& module) {
  if (adapts(module)) throw InputError("LoRA on {} is not implemented; modules_to_save trains it whole", module);
  layout_.begin_unit(module);
  const Init init{Init::normal, config_.init_deviation, config_.padding_id};
  const Role own_role = config_.tied && role(kHeadModule) == Role::trained ? Role::trained : role(module);
  auto layer = std::make_unique<nn::Embedding>();
  embedding_ = layout_.add({{module + ".weight", {config_.vocabulary, config_.hidden}, init}}, own_role);
  layer->table = embedding_;
  embedding_rows_ = token_rows(module, embedding_);
  layer->token_rows = embedding_rows_;
  layer->padding_id = config_.padding_id;
  units_.push_back(std::move(layer));
}

Scope ModelBuilder::block(const std::string& list, int64_t index) {
  const std::string name = fmt::format("{}.{}", list, index);
  layout_.begin_unit(name);
  auto layer = std::make_unique<nn::Residual>();
  block_ = layer.get();
  units_.push_back(std::move(layer));
  return {*this, name + "."};
}

void ModelBuilder::residual(nn::RmsNorm norm, std::unique_ptr<nn::Layer> branch) {
  block_->branches.push_back({std::move(norm), std::move(branch)});
}

void ModelBuilder::head(const std::string& norm_module, const std::string& module) {
  if (config_.tied && adapts(module)) {
    throw InputError("LoRA on {} would untie it from the embedding; modules_to_save trains the shared matrix", module);
  }
  layout_.begin_unit(module);
  auto layer = std::make_unique<nn::Head>();
  layer->norm = norm(norm_module, config_.hidden);
  if (config_.tied) {
    layer->projection.outputs = config_.vocabulary;
    layer->projection.fused_weights.push_back({layout_.share(embedding_)});
    layer->token_rows = embedding_rows_;
    if (embedding_rows_) layout_.share(embedding_rows_.rows);
  } else {
    layer->projection = linear({{module, config_.vocabulary, false}}, config_.hidden, false);
    layer->token_rows = token_rows(module, layer->projection.fused_weights[0].weight);
  }
  layer->projection.may_round = false;
  units_.push_back(std::move(layer));
}

nn::Model ModelBuilder::finish() {
  return {layout_.finish(), std::move(units_), config_.rope};
}

Role ModelBuilder::role(const std::string& module) const {
  const bool is_trained = tuning_.adapter ? tuning_.adapter->saves(module) : tuning_.everything;
  return is_trained ? Role::trained : Role::frozen;
}

nn::RmsNorm ModelBuilder::norm(const std::string& module, int64_t size) {
  return {layout_.add({{module + ".weight", {size}, {Init::constant, 1}}}, role(module)), config_.norm_epsilon};
}

// Trained token rows are not in the stage's adapter group, since a tied head may be on another stage.
nn::TokenRows ModelBuilder::token_rows(const std::string& module, const nn::Param& table) {
  const std::vector<int64_t> ids = tuning_.adapter ? tuning_.adapter->token_ids(module) : std::vector<int64_t>();
  if (ids.empty()) return {};
  if (table.trainable || adapts(module))
    throw InputError("trainable_token_indices names {}, which modules_to_save or target_modules trains too", module);
  if (std::ranges::max(ids) >= config_.vocabulary) {
    throw InputError(
        "trainable_token_indices has the id {}, and {} has {} rows. If it was resized, save the adapter with "
        "save_embedding_layers=True",
        std::ranges::max(ids), module, config_.vocabulary);
  }
  return {layout_.add({{module + kTokenRowsSuffix, {std::ssize(ids), config_.hidden}}}, Role::trained), ids};
}

nn::Linear ModelBuilder::linear(const std::vector<Projection>& projections, int64_t inputs, bool bias) {
  nn::Linear linear;
  for (auto next = projections.begin(); next != projections.end();) {
    const Role shared_role = role(next->module);
    const int64_t first_output = linear.outputs;
    const bool quantised = shared_role == Role::frozen && tuning_.quant_type != QuantType::none && next->may_quantise;
    std::vector<TensorSpec> weights;
    std::vector<TensorSpec> biases;
    for (; next != projections.end() && role(next->module) == shared_role; ++next) {
      if (quantised && (linear.outputs - first_output) * inputs % kQuantBlock != 0) break;
      weights.push_back({next->module + ".weight", {next->outputs, inputs}, {Init::normal, config_.init_deviation}});
      biases.push_back({next->module + ".bias", {next->outputs}});
      linear.outputs += next->outputs;
    }
    linear.fused_weights.push_back({layout_.add(weights, quantised ? Role::quantised : shared_role),
                                    bias ? layout_.add(biases, shared_role) : nn::Param(), first_output});
  }
  std::vector<nn::Linear> served(tuning_.served.size(), linear);
  for (size_t i = 0; i < served.size(); ++i)
    add_adapters(served[i], tuning_.served[i], served_prefix(i), projections, inputs);
  linear.served = std::move(served);
  if (tuning_.adapter) add_adapters(linear, *tuning_.adapter, "", projections, inputs);
  return linear;
}

void ModelBuilder::add_adapters(nn::Linear& linear, const AdapterConfig& adapter, const std::string& prefix,
                                const std::vector<Projection>& projections, int64_t inputs) {
  std::vector<TensorSpec> lora_a_tensors;
  int64_t first_output = 0;
  int64_t first_rank = 0;
  for (const auto& [module, outputs, may_quantise] : projections) {
    if (adapter.adapts(module)) {
      const std::string name = prefix + module;
      const int64_t rank = adapter.rank(module);
      lora_a_tensors.push_back({name + ".lora_A.weight", {rank, inputs}, {Init::uniform, 1 / std::sqrt(inputs)}});
      const nn::Param lora_b = layout_.add({{name + ".lora_B.weight", {outputs, rank}}}, Role::adapter);
      linear.adapters.push_back(
          {.lora_b = lora_b, .first_output = first_output, .first_rank = first_rank, .scale = adapter.scale(module)});
      if (adapter.is_dora()) {
        const Init init{.kind = Init::row_norms, .matrix = module + ".weight"};
        linear.adapters.back().magnitude = layout_.add({{name + kMagnitudeSuffix, {outputs}, init}}, Role::adapter);
      }
      first_rank += rank;
    }
    first_output += outputs;
  }
  if (lora_a_tensors.empty()) return;
  linear.dropout = adapter.dropout();
  linear.dropout_salt = RandomKey(0).with(lora_a_tensors[0].name).bits(0);
  linear.lora_a = layout_.add(lora_a_tensors, Role::adapter);
}

}  // namespace braid::model
