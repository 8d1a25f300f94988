#include "model/builder/builder.h"

#include "base/error.h"
#include "model/builder/attention_builder.h"
#include "model/builder/moe_builder.h"
#include "model/builder/recurrent_builder.h"
#include "model/builder/tower_builder.h"
#include "model/layers/chain.h"
#include "model/layers/embedding.h"
#include "model/layers/head.h"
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
    if (config_.tower) add_tower();
    if (config_.per_layer_width > 0) add_per_layer_inputs();
    for (; block_index_ < config_.layers(); ++block_index_) add_block(block_index_);
    add_head();
    model_.spec = layout_.finish();
    if (config_.tower) adapt_decoder_to(*config_.tower);
    return std::move(model_);
  }

 private:
  using Role = GroupLayout::Role;

  ActivationSpec hidden_states(RowKind rows = RowKind::tokens) const {
    return {nn::kHiddenStates, config_.streams * config_.hidden, rows};
  }

  int64_t deep_stack_count() const { return config_.tower ? config_.tower->deep_stack_count() : 0; }

  // Nothing reads the last MLP's output for a token that is not scored. An MoE router's losses count every token.
  RowKind rows_after_last_block() const {
    const bool ends_in_mlp =
        config_.layers() > 0 && std::holds_alternative<MlpSpec>(config_.blocks.back().back().layer);
    return ends_in_mlp && config_.streams == 1 && deep_stack_count() < config_.layers() ? RowKind::scored_tokens
                                                                                        : RowKind::tokens;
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

  void add_tower() {
    layout_.begin_unit(
        {.name = "vision tower", .kind = UnitKind::inputs, .inputs = {hidden_states()}, .outputs = {hidden_states()}});
    model_.units.push_back(build_tower(config_, weights_.tuning, layout_));
  }

  // Under mrope_section, the frequencies take turns among the axes, until the row and the column have their counts.
  void adapt_decoder_to(const TowerSpec& tower) {
    if (tower.seeing_whole_images != TowerSpec::no_layers)
      model_.spec.whole_view_tokens = weights_.tuning.tower.load.largest_view;
    if (!tower.mrope_section) return;
    for (RopeFrequencies& rope : model_.ropes) {
      for (int64_t index = 0; index < std::ssize(rope.radians_per_token); ++index)
        rope.axes.push_back(index / 3 < (*tower.mrope_section)[index % 3] ? index % 3 : 0);
    }
  }

  ActivationSpec per_layer_input(int64_t block) const {
    return {fmt::format("input of block {}", block), config_.per_layer_width};
  }

  void add_per_layer_inputs() {
    const int64_t width = config_.layers() * config_.per_layer_width;
    const TensorSpec table{.name = config_.per_layer_table(),
                           .kind = TensorKind::embedding,
                           .shape = {config_.per_layer_vocabulary, width},
                           .init = {Init::normal, config_.init_deviation, config_.padding_id}};
    layout_.begin_unit({.name = table.module(), .kind = UnitKind::inputs, .inputs = {hidden_states()}});
    auto unit = std::make_unique<nn::PerLayerInputs>();
    for (int64_t block = 0; block < config_.layers(); ++block) {
      layout_.add_output(per_layer_input(block));
      unit->names.push_back(per_layer_input(block).name);
    }
    const Role role = weights_.role(table.module());
    const auto in_file = weights_.tuning.tables_in_files.find(table.name);
    if (role == Role::frozen && in_file != weights_.tuning.tables_in_files.end()) {
      layout_.add_in_file(table);
      unit->read_rows = in_file->second;
    } else {
      unit->table = layout_.add({table}, role);
    }
    unit->padding_id = config_.padding_id;
    const std::string& body = config_.body_module;
    unit->projection = weights_.linear({{body + ".per_layer_model_projection", width}}, config_.hidden, false);
    unit->norm =
        weights_.norm(body, {"per_layer_projection_norm", config_.final_norm.epsilon}, config_.per_layer_width);
    model_.units.push_back(std::move(unit));
  }

  void add_block(int64_t index) {
    const std::string module = config_.block_module(index);
    const BlockSpec& spec = config_.blocks[index];
    const RowKind rows = index + 1 == config_.layers() ? rows_after_last_block() : RowKind::tokens;
    const int64_t first_equal_block =
        rows == RowKind::tokens ? std::ranges::find(config_.blocks, spec) - config_.blocks.begin() : index;
    layout_.begin_unit({.name = module, .inputs = {hidden_states()}, .outputs = {hidden_states(rows)}},
                       index < deep_stack_count() ? -1 - index : first_equal_block);
    std::unique_ptr<nn::Layer> block =
        config_.streams > 1 ? hyper_residual(module, spec) : residual(module, spec, rows);
    if (!config_.block_scale.empty()) {
      const TensorSpec scale{module + "." + config_.block_scale, TensorKind::small, {1}, {Init::constant, 1}};
      const nn::Param factor = layout_.add_buffer(scale, weights_.role(module) == Role::trained);
      block = std::make_unique<nn::Chain>(std::move(block), std::make_unique<nn::StoredScale>(factor));
    }
    if (index < deep_stack_count()) {
      const ActivationSpec features = deep_stack_input(config_, index);
      layout_.add_input(features);
      auto addition = std::make_unique<nn::AddsReceived>();
      addition->name = features.name;
      block = std::make_unique<nn::Chain>(std::move(block), std::move(addition));
    }
    model_.units.push_back(std::make_unique<nn::Block>(std::move(block)));
  }

  std::unique_ptr<nn::Layer> layer_of(const std::string& block, const ResidualSpec& branch) {
    std::unique_ptr<nn::Layer> layer =
        std::visit([&](const auto& own) { return make_layer(module_in(block, own.module), own); }, branch.layer);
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
      if (branch.post_norm) {
        layer = std::make_unique<nn::Chain>(
            std::move(layer), std::make_unique<nn::Norm>(weights_.norm(module, *branch.post_norm, config_.hidden)));
      }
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

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const AttentionSpec& spec) {
    return attention_.build(module, spec);
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const LatentAttentionSpec& spec) {
    return attention_.build(module, spec);
  }

  std::unique_ptr<nn::Layer> make_layer(const std::string& module, const PerLayerGateSpec& /*spec*/) {
    const ActivationSpec input = per_layer_input(block_index_);
    layout_.add_input(input);
    auto layer = std::make_unique<nn::PerLayerGate>();
    layer->input = input.name;
    layer->gate = weights_.linear({{module + ".per_layer_input_gate", input.width}}, config_.hidden, false);
    layer->out = weights_.linear({{module + ".per_layer_projection", config_.hidden}}, input.width, false);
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
  AttentionBuilder attention_{weights_, model_.ropes};
  int64_t block_index_ = 0;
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
