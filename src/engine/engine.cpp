#include "engine/engine.h"

#include <unistd.h>

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "engine/layout/costs.h"
#include "engine/layout/layout.h"
#include "engine/schedule/passes.h"
#include "model/hf/tower_tensors.h"

namespace braid::engine {
namespace {

// Returns each unit's weight bytes. They stand for its decode cost, since decoding is bound by reading the weights.
std::vector<int64_t> unit_weight_bytes(const ModelSpec& model) {
  std::vector<int64_t> bytes;
  for (const UnitSpec& unit : model.units) {
    bytes.push_back(0);
    for (const int index : unit.groups) {
      const GroupSpec& group = model.groups[index];
      if (group.resident) continue;
      bytes.back() += group.quant_type == QuantType::none ? group.elements * size_of(group.stored_as)
                                                          : quantized_bytes(group.quant_type, group.elements);
    }
  }
  return bytes;
}

// Chooses the strategy. Also rebuilds the model, to group its adapters by stage and partition its experts.
Strategy lay_out(model::Pretrained& pretrained, const EngineConfig& config, DType precision, const comm::World& world,
                 const std::optional<data::RowProfile>& rows) {
  std::vector<int64_t> unit_costs;
  if (config.layout.pipeline_stages > 1) {
    unit_costs =
        rows ? measure_unit_costs(pretrained.model, *rows, config.layout) : unit_weight_bytes(pretrained.model.spec);
  }
  Strategy strategy =
      choose_strategy(config.layout, config.step, precision, world.size(), world.ranks_per_node(), unit_costs);
  if (strategy.node_copy && world.ranks_per_node() % strategy.mesh.size(Axis::shard) != 0)
    log::warn(
        "zero_hpz_partition_size does not divide the ranks into runs that are each on one node, so it saves less");
  if (strategy.mesh.stages > 1 || strategy.mesh.experts > 1) pretrained.model = model::regrouped(pretrained, strategy);
  return strategy;
}

}  // namespace

Engine::Engine(model::Pretrained opened, const EngineConfig& config, comm::World& joined,
               const std::optional<data::RowProfile>& rows)
    : pretrained(std::move(opened)),
      world(joined),
      context(ops::open_context(config.device)),
      strategy(lay_out(pretrained, config, context.precision(), world, rows)),
      store(context, spec(), strategy, world.rank(), pretrained.stored,
            RandomKey(pretrained.source.random_seed.value_or(config.seed)).with("weights"), config.offload_dir),
      micro_batch_tokens(
          config.layout.micro_batch_tokens.value_or(default_micro_batch_tokens(context.device().is_cpu()))),
      max_sequences_(config.layout.max_sequences.value_or(default_max_sequences(context.device().is_cpu()))),
      sharing_(sharing_on(strategy.mesh, world.rank(), measure_row_cost(pretrained, world.size()))) {
  sharing_.pools_rows = !rows || rows->pools_rows;
  // Ranks may take very different times to load, and the barrier is the only collective with no timeout.
  comm::barrier(world.everyone());
  world.form(strategy.mesh, context.device(), strategy.uses(Tier::host) || strategy.uses(Tier::disk));
}

StepOutputs Engine::run(const Program& program, const StepInputs& inputs) {
  constexpr int kTowerUnit = 1;
  const model::TowerUse& tower = pretrained.tuning.tower;
  if (tower.feed && strategy.stage_of(kTowerUnit) == stage()) {
    // A tower that is trained needs each micro-batch's pixels again in backward.
    const int uses = tower.is_tuned && inputs.objective != nullptr ? 2 : 1;
    std::vector<ImageView> views;
    for (const Batch& batch : inputs.micro_batches) {
      for (int use = 0; use < uses; ++use)
        std::ranges::transform(nn::view_rows_of(batch, {}), std::back_inserter(views), &nn::ViewRows::view);
    }
    if (!views.empty()) tower.feed->expect_views(views);
  }
  return execute(program, context, pretrained.model, store, world, inputs);
}

// Cached features must be bitwise those that this rank would compute, so the key has all that could change a rounding.
void Engine::cache_image_features(const vision::RunOutput& output) {
  const model::TowerUse& tower = pretrained.tuning.tower;
  if (!tower.feed || tower.is_tuned) return;
  const Json key{model::hash_of_tower(pretrained),
                 std::filesystem::last_write_time("/proc/self/exe").time_since_epoch().count(),
                 getuid(),
                 context.device().type(),
                 context.precision(),
                 context.kernel_set().partial_rows != nullptr,
                 ops::host_threads(),
                 strategy.int8_weights};
  tower.feed->cache.emplace(Hash().add(to_line(key)).hex(), output);
}

Program Engine::backward_program(int micro_batches, Accumulation accumulation) const {
  return engine::backward_program(spec(), strategy, stage(), micro_batches, accumulation);
}

Program Engine::update_program(bool gradients_are_final) const {
  return engine::update_program(spec(), strategy, stage(), gradients_are_final);
}

Program Engine::train_program(int micro_batches) const {
  return engine::train_program(spec(), strategy, stage(), micro_batches);
}

Program Engine::forward_program(int micro_batches) const {
  return engine::forward_program(spec(), strategy, stage(), micro_batches);
}

Program Engine::reference_program(int micro_batches) const {
  return engine::forward_program(spec().frozen(), strategy, stage(), micro_batches);
}

Program Engine::decode_program() const {
  return engine::decode_program(spec(), strategy, stage(), strategy.mesh.stages);
}

Program Engine::gather_program() const {
  return engine::gather_program(spec(), strategy, stage());
}

std::vector<Batch> Engine::share_of(const data::Dataset& dataset, const std::vector<int64_t>& rows) const {
  return data::pack(dataset, rows, token_limit(), sharing_);
}

// A few micro-batches cover the start and end of a step. More would only repeat the same memory pattern.
std::vector<Batch> Engine::worst_case_micro_batches(const data::RowProfile& rows) const {
  const int64_t count = std::min<int64_t>(std::max(2, sharing_.rounds), ceil_div(rows.rows(), sharing_.ranks));
  return std::vector(count, data::worst_micro_batch(rows, token_limit(), sharing_).batch());
}

model::Pretrained open_for_inference(const model::ModelRequest& request) {
  model::ModelSource source = model::find_model(request);
  model::Tuning tuning{.adapter = model::read_adapter(source)};
  return model::open_pretrained(std::move(source), std::move(tuning));
}

}  // namespace braid::engine
