#include "model/builder/builder.h"

#include "base/error.h"
#include "model/builder/moe_builder.h"
#include "model/builder/recurrent_builder.h"
#include "model/layers/attention.h"
#include "model/layers/embedding.h"
#include "model/layers/head.h"
#include "model/layers/latent_attention.h"
#include "model/layers/post_norm.h"
#include "model/layers/residual.h"
#include "model/layers/scaled.h"
#include "model/layers/tiled.h"
#include "model/specs/architecture.h"

namespace braid::model {
namespace {

// Builds the units in order. There is one make_layer() for each kind of LayerSpec, and `module` is the layer's full
// name.
class ModelBuilder {
 public:
  ModelBuilder(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy)
      : config_(config), layout_(strategy), weights_(config, tuning, layout_) {}

  nn::Model build() {
    add_embedding();
    for (int64_t layer = 0; layer < config_.layers(); ++layer) add_block(layer);
    add_head();
    model_.spec = layout_.finish();
    return std::move(model_);
  }

 private:
  using Role = GroupLayout::Role;

  ActivationSpec hidden_states(RowKind rows = RowKind::tokens) const {
    return {nn::kHiddenStates, config_.streams * config_.hidden, rows};
  }

  // Nothing reads the last MLP's output for a token that is not scored. An MoE router's losses count every token.
  RowKind rows_after_last_block() const {
    const bool ends_in_mlp =
        config_.layers() > 0 && std::holds_alternative<MlpSpec>(config_.blocks.back().back().layer);
    return ends_in_mlp && config_.streams == 1 ? RowKind::scored_tokens : RowKind::tokens;
  }

  void add_embedding() {
    const std::string module = config_.embedding_module();
    if (weights_.adapts(module))
      throw InputError("LoRA on {} is not implemented; modules_to_save trains it whole", module);
    layout_.begin_unit({.name = module, .kind = UnitKind::embedding, .outputs = {hidden_states()}});
    const bool trains_with_head = config_.tied && weights_.role(kHeadModule) == Role::trained;
    const TensorSpec table{.name = module + ".weight",
                           .kind = TensorKind::embedding,
                           .shape = {config_.vocabulary, config_.hidden},
                           .init = {Init::normal, config_.init_deviation, config_.padding_id}};
    auto unit = std::make_unique<nn::Embedding>();
    unit->table = layout_.add({table}, trains_with_head ? Role::trained : weights_.role(module),
                              weights_.tuning.type_of(table.name, false));
    unit->token_rows = weights_.token_rows(module, unit->table);
    unit->padding_id = config_.padding_id;
    unit->scale = config_.embedding_scale;
    unit->streams = config_.streams;
    embedding_ = unit.get();
    model_.units.push_back(std::move(unit));
  }

  void add_block(int64_t index) {
    const std::string module = config_.block_module(index);
    const BlockSpec& spec = config_.blocks[index];
    const RowKind rows = index + 1 == config_.layers() ? rows_after_last_block() : RowKind::tokens;
    const int64_t first_equal_block =
        rows == RowKind::tokens ? std::ranges::find(config_.blocks, spec) - config_.blocks.begin() : index;
    layout_.begin_unit({.name = module, .inputs = {hidden_states()}, .outputs = {hidden_states(rows)}},
                       first_equal_block);
    model_.units.push_back(
        std::make_unique<nn::Block>(config_.streams > 1 ? hyper_residual(module, spec) : residual(module, spec, rows)));
  }

  std::unique_ptr<nn::Layer> layer_of(const std::string& block, const ResidualSpec& branch) {
    std::unique_ptr<nn::Layer> layer =
        std::visit([&](const auto& own) { return make_layer(block + "." + own.module, own); }, branch.layer);
    if (const auto* mixer = dynamic_cast<const nn::Mixer*>(layer.get())) layout_.add_mixer(mixer->spec());
    return layer;
  }

  // The order of a group's tensors must not change: a checkpoint's error feedback is stored in it.
  std::unique_ptr<nn::Layer> residual(const std::string& module, const BlockSpec& spec, RowKind output_rows) {
    auto block = std::make_unique<nn::Residual>();
    block->ends_on_scored_rows = output_rows == RowKind::scored_tokens;
    for (const ResidualSpec& branch : spec) {
      std::unique_ptr<nn::Layer> layer = layer_of(module, branch);
      const nn::RmsNorm pre_norm =
          branch.pre_norm ? weights_.norm(module, *branch.pre_norm, config_.hidden) : nn::RmsNorm();
      if (branch.post_norm)
        layer =
            std::make_unique<nn::PostNorm>(std::move(layer), weights_.norm(module, *branch.post_norm, config_.hidden));
      if (branch.scale != 1) layer = std::make_unique<nn::Scaled>(std::move(layer), branch.scale);
      block->branches.push_back({pre_norm, std::move(layer)});
    }
    return block;
  }

  std::unique_ptr<nn::Layer> hyper_residual(const std::string& module, const BlockSpec& spec) {
    auto block = std::make_unique<nn::HyperResidual>();
    for (const ResidualSpec& branch : spec) {
      expect(branch.connection && !branch.pre_norm && !branch.post_norm && branch.scale == 1,
             "a branch on several streams has only a hyper-connection");
      block->branches.push_back({hyper_connection(module, *branch.connection, true), layer_of(module, branch)});
    }
    return block;
  }

  // These weights are few, and every stream passes through them, so they are not quantised or rounded.
  nn::HyperConnection hyper_connection(const std::string& parent, const HyperConnectionSpec& spec, bool injects) {
    const std::string module = parent + "." + spec.module;
    const int64_t width = config_.streams * config_.hidden;
    std::vector<Projection> down{{module + ".input_mix_weight_down", spec.rank, false}};
    if (injects) down.push_back({module + ".block_inject_weight", config_.streams, false});
    nn::HyperConnection connection{
        .norm = {weights_.norm(module, spec.norm, width), config_.streams},
        .down = weights_.linear(down, width, false),
        .up = weights_.linear({{module + ".input_mix_weight_up", width, false}}, spec.rank, false)};
    connection.down.roundings = {};
    connection.up.roundings = {};
    return connection;
  }

  void add_head() {
    if (config_.tied && weights_.adapts(kHeadModule)) {
      throw InputError("LoRA on {} would untie it from the embedding; modules_to_save trains the shared matrix",
                       kHeadModule);
    }
    layout_.begin_unit({.name = kHeadModule,
                        .kind = UnitKind::head,
                        .inputs = {hidden_states(rows_after_last_block())},
                        .outputs = {{nn::kModelOutput, config_.vocabulary, RowKind::scored_tokens}}});
    auto unit = std::make_unique<nn::Head>();
    unit->input_rows = rows_after_last_block();
    if (config_.final_connection) {
      unit->connection = hyper_connection(config_.body_module, *config_.final_connection, false);
    } else {
      unit->norm = weights_.norm(config_.body_module, config_.final_norm, config_.hidden);
    }
    if (config_.tied) {
      unit->projection.outputs = config_.vocabulary;
      unit->projection.fused_weights.push_back({layout_.share(embedding_->table)});
      unit->token_rows = embedding_->token_rows;
      if (unit->token_rows) layout_.share(unit->token_rows.rows);
    } else {
      unit->projection = weights_.linear({{kHeadModule, config_.vocabulary, false}}, config_.hidden, false);
      unit->token_rows = weights_.token_rows(kHeadModule, unit->projection.fused_weights[0].weight);
    }
    // Most of a softmax's gradient would round to zero, and that bias costs SmolLM2 1% of its held-out loss.
    unit->projection.roundings = {.to_int8 = true, .forward_only = true};
    unit->logit_divisor = config_.logit_divisor;
    unit->softcap = config_.logit_softcap;
    model_.units.push_back(std::move(unit));
  }

  void set_rope(nn::AttentionMixer& layer, const RopeFrequencies& frequencies) {
    layer.rope_table = std::ranges::find(model_.ropes, frequencies) - model_.ropes.begin();
    if (layer.rope_table == model_.ropes.size()) model_.ropes.push_back(frequencies);
    // A long sequence's keys are rotated differently from its first token on.
    if (frequencies.depends_on_length()) layer.longest_forked_sequence = frequencies.long_after;
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const AttentionSpec& spec) {
    const int64_t queries = spec.query_heads * spec.head_size;
    const int64_t keys = spec.kv_heads * spec.head_size;
    auto layer = std::make_unique<nn::Attention>();
    layer->query_heads = spec.query_heads;
    layer->kv_heads = spec.kv_heads;
    layer->head_size = spec.head_size;
    layer->scores = spec.scores;
    layer->output_gate = spec.output_gate;
    std::vector<int64_t> widths{spec.output_gate == OutputGate::per_element ? 2 * queries : queries, keys, keys};
    if (spec.output_gate == OutputGate::per_head) widths.push_back(spec.query_heads);
    if (spec.rope) set_rope(*layer, spec.rope->frequencies);
    layer->qkv_projection =
        weights_.linear(projections_of(module, spec.qkv_modules, widths), config_.hidden, spec.qkv_bias);
    layer->out_projection = weights_.linear({{module + "." + spec.out_module, config_.hidden}}, queries, spec.out_bias);
    if (const std::optional<QkNormSpec>& norms = spec.qk_norm) {
      layer->q_norm = weights_.norm(module, norms->q, norms->across_heads ? queries : spec.head_size);
      layer->k_norm = weights_.norm(module, norms->k, norms->across_heads ? keys : spec.head_size);
    }
    return layer;
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const LatentAttentionSpec& spec) {
    const LatentSizes& sizes = spec.sizes;
    auto layer = std::make_unique<nn::LatentAttention>();
    layer->query_heads = spec.heads;
    layer->kv_heads = spec.heads;
    layer->head_size = sizes.padded();
    layer->sizes = sizes;
    set_rope(*layer, spec.rope.frequencies);
    const int64_t queries = spec.heads * sizes.query();
    const Projection to_kv{module + ".kv_a_proj_with_mqa", sizes.kv_rank + sizes.rotated};
    if (sizes.query_rank > 0) {
      layer->to_latents = weights_.linear({{module + ".q_a_proj", sizes.query_rank}, to_kv}, config_.hidden, spec.bias);
      layer->query_norm = weights_.norm(module, {"q_a_layernorm", spec.norm_epsilon}, sizes.query_rank);
      layer->to_queries = weights_.linear({{module + ".q_b_proj", queries}}, sizes.query_rank, false);
    } else {
      layer->to_latents = weights_.linear({{module + ".q_proj", queries}, to_kv}, config_.hidden, false);
    }
    layer->kv_norm = weights_.norm(module, {"kv_a_layernorm", spec.norm_epsilon}, sizes.kv_rank);
    layer->to_keys_and_values =
        weights_.linear({{module + ".kv_b_proj", spec.heads * (sizes.plain + sizes.value)}}, sizes.kv_rank, false);
    layer->out_projection =
        weights_.linear({{module + ".o_proj", config_.hidden}}, spec.heads * sizes.value, spec.bias);
    return layer;
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const auto& recurrent_spec) {
    return build_recurrent(weights_, module, recurrent_spec);
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const MlpSpec& spec) {
    return std::make_unique<nn::Tiled>(weights_.gated_mlp(module, spec));
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const MoeSpec& spec) {
    const int64_t router_index = routers_;
    ++routers_;
    return build_moe(weights_, module, spec, router_index);
  }

  const ModelConfig& config_;
  GroupLayout layout_;
  WeightBuilder weights_;
  nn::Model model_;
  const nn::Embedding* embedding_ = nullptr;
  int64_t routers_ = 0;
};

}  // namespace

nn::Model build_model(const ModelConfig& config, const Tuning& tuning, const Strategy& strategy) {
  return ModelBuilder(config, tuning, strategy).build();
}

std::vector<std::string> linear_names(const ModelConfig& config) {
  std::set<std::string> names;
  for (const GroupSpec& group : build_model(config, {}).spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      const std::string module = tensor.module();
      if (tensor.kind == TensorKind::linear && module != kHeadModule)
        names.insert(module.substr(module.rfind('.') + 1));
    }
  }
  for (const ExpertMatrices& matrices : all_expert_matrices(config)) {
    names.insert(matrices.targets.begin(), matrices.targets.end());
    if (matrices.targets.empty()) names.erase(matrices.router.substr(matrices.router.rfind('.') + 1));
  }
  names.erase(std::string(config.architecture->refused_by_peft));
  return {names.begin(), names.end()};
}

}  // namespace braid::model
