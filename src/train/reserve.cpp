#include "train/reserve.h"

#include "comm/messages.h"
#include "core/memory.h"
#include "ops/host_pool.h"
#include "schedule/passes.h"
#include "schedule/verifier.h"

namespace braid {
namespace {

// This many micro-batches have every kind of instruction that more would.
void verify_programs(const ModelSpec& model, const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  for (const auto build : {train_program, forward_program}) {
    std::vector<Program> of_stages(mesh.stages);
    for (int stage = 0; stage < mesh.stages; ++stage) of_stages[stage] = build(model, strategy, stage, mesh.stages + 1);
    std::vector<const Program*> programs(mesh.ranks);
    for (int rank = 0; rank < mesh.ranks; ++rank) programs[rank] = &of_stages[mesh.index(Axis::stage, rank)];
    if (const auto fault = find_fault(programs, model, mesh, Lanes::one_at_a_time))
      throw std::logic_error("internal error: " + *fault);
  }
}

// A dry run of the largest micro-batches that the data can make, so that no later batch asks for more.
StepCost worst_step(const Engine& engine, const Job& job) {
  NextTokenLoss objective(1);
  std::vector<Batch> batches = engine.worst_share_of(job.train_rows, *job.options.global_batch_size);
  StepCost cost = engine.dry_run(engine.train_program(std::ssize(batches)),
                                 {.micro_batches = batches, .objective = &objective, .noise = RandomKey(0)});
  if (job.eval_rows.size() > 0) {
    batches = engine.worst_share_of(job.eval_rows, job.eval_rows.size());
    const StepCost scoring = engine.dry_run(engine.forward_program(std::ssize(batches)), {.micro_batches = batches});
    cost.peak_bytes = std::max(cost.peak_bytes, scoring.peak_bytes);
  }
  if (job.samples) {
    const GeneratorLimits limits = job.samples->limits(engine.micro_batch_tokens);
    DecodeState state{.pages = limits.pages() + 1};
    batches.assign(engine.strategy.mesh.stages, worst_pass(limits));
    const StepCost answering =
        engine.dry_run(engine.forward_program(std::ssize(batches)), {.micro_batches = batches, .decode = &state});
    cost.peak_bytes = std::max(cost.peak_bytes, answering.peak_bytes);
  }
  return cost;
}

void take_memory(Engine& engine, const StepCost& cost) {
  for (const auto& [place, bytes] : cost.parked_bytes)
    engine.store.depot().parking(engine.context, engine.strategy.activations, place, bytes);
  trim_heap();
  // Gaps get a part of the plan's headroom. Ranks that are threads of one process share the pool, and only lose some
  // time by this.
  if (engine.context.device().is_cpu())
    ops::HostPool::global().keep_at_most((engine.context.live_bytes() + cost.peak_bytes) * 65 / 64 +
                                         ops::HostPool::kRoundingBytes);
  engine.context.reserve(cost.peak_bytes);
}

void keep_larger_numbers(Json& kept, const Json& other) {
  if (kept.is_number()) kept = std::max(kept, other);
  if (!kept.is_object()) return;
  for (const auto& [key, value] : kept.items()) keep_larger_numbers(value, other[key]);
}

// Each figure is the largest over ranks.
Json memory_of(Engine& engine, const StepCost& cost) {
  Json figures{{"state_bytes", engine.context.live_bytes()}, {"activation_bytes", cost.peak_bytes}};
  for (int unit = 0; unit < std::ssize(cost.units); ++unit) {
    const auto [saved_bytes, transient_bytes, flops] = cost.units[unit];
    figures["units"][engine.spec().units[unit].name] = {{"stage", engine.strategy.stage_of(unit)},
                                                        {"saved_bytes", saved_bytes},
                                                        {"transient_bytes", transient_bytes},
                                                        {"flops", flops}};
  }
  for (const Json& other : gather(engine.world.everyone(), figures)) keep_larger_numbers(figures, other);
  return broadcast(engine.world.everyone(), figures);
}

Json layout_of(const Engine& engine) {
  int64_t parameters = 0;
  int64_t trained = 0;
  for (const GroupSpec& group : engine.spec().groups) {
    for (const TensorSpec& tensor : group.tensors) {
      parameters += tensor.elements();
      trained += group.trainable ? tensor.elements() : 0;
    }
  }
  const Strategy& strategy = engine.strategy;
  const Mesh& mesh = strategy.mesh;
  return {{"device", engine.context.device().str()},
          {"kernels", engine.context.forms().partial_rows != nullptr ? "fused" : "portable"},
          {"precision", name_of(strategy.precision)},
          {"ranks", mesh.ranks},
          {"shard_nodes", mesh.shard_nodes},
          {"threads", engine.threads},
          {"parameters", parameters},
          {"trained_parameters", trained}};
}

}  // namespace

Json prepare_engine(Engine& engine, const Job& job) {
  if (engine.world.is_first()) verify_programs(engine.spec(), engine.strategy);
  engine.store.prepare_to_train(engine.context);
  const StepCost cost = worst_step(engine, job);
  take_memory(engine, cost);
  Json plan = layout_of(engine);
  plan.update(memory_of(engine, cost));
  return plan;
}

}  // namespace braid
