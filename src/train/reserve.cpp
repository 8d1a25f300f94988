#include "train/reserve.h"

#include "backend/comm/messages.h"
#include "backend/device/host_pool.h"
#include "base/memory.h"
#include "engine/layout/costs.h"
#include "engine/layout/layout.h"
#include "engine/layout/teacher_layout.h"
#include "engine/schedule/passes.h"
#include "engine/schedule/verifier.h"
#include "inference/generate/limits.h"

namespace braid::train {
namespace {

// Verifies with one more micro-batch than there are stages, which produces every kind of instruction that more would.
void verify_programs(const ModelSpec& model, const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  const auto reference_program = [](const ModelSpec& trained, const Strategy& layout, int stage, int micro_batches) {
    return engine::forward_program(trained.frozen(), layout, stage, micro_batches);
  };
  for (const auto build : {engine::train_program, engine::forward_program, +reference_program}) {
    if (build == +reference_program && !strategy.keeps_reference) continue;
    std::vector<engine::Program> stage_programs(mesh.stages);
    for (int stage = 0; stage < mesh.stages; ++stage)
      stage_programs[stage] = build(model, strategy, stage, mesh.stages + 1);
    std::vector<const engine::Program*> programs(mesh.ranks);
    for (int rank = 0; rank < mesh.ranks; ++rank) programs[rank] = &stage_programs[mesh.index(Axis::stage, rank)];
    if (const auto fault = engine::find_fault(programs, build == +reference_program ? model.frozen() : model, mesh,
                                              engine::Streams::one_at_a_time))
      throw std::logic_error("internal error: " + *fault);
  }
}

int64_t peak_of_generation(const engine::Engine& engine, const engine::GenerationLoad& load) {
  const engine::GeneratorLimits limits = engine.limits_for(load);
  const engine::StepCost gathering = engine.dry_run(engine.gather_program(), {});
  int64_t held_bytes = 0;
  for (const auto& [group, weights] : gathering.held) held_bytes += static_cast<int64_t>(weights.nbytes());
  nn::DecodeState state{engine::cache_capacity(limits)};
  const std::vector batches(engine.strategy.mesh.stages, inference::worst_case_batch(limits));
  const engine::StepCost pass =
      engine.dry_run(engine.decode_program(), {.micro_batches = batches, .decode = &state, .held = &gathering.held});
  return std::max(gathering.peak_bytes, held_bytes + pass.peak_bytes);
}

// Dry-runs the largest micro-batches that the data can produce, so that no real batch needs more memory.
engine::StepCost worst_step(engine::Session& session, const Job& job) {
  const engine::Engine& engine = session.engine();
  const Mesh& mesh = engine.strategy.mesh;
  const auto dry_run = [&](const engine::Program& program, const engine::StepInputs& inputs, int64_t scored_tokens) {
    const engine::Teacher* teacher = session.teacher();
    return teacher != nullptr ? teacher->dry_run_with(engine, program, inputs, scored_tokens)
                              : engine.dry_run(program, inputs);
  };
  nn::NextTokenLoss objective(1);
  const data::RowProfile step_rows = job.step_rows(engine.row_cost());
  std::vector<Batch> batches = engine.worst_case_micro_batches(step_rows);
  engine::StepCost cost = dry_run(engine.train_program(std::ssize(batches)),
                                  {.micro_batches = batches, .objective = &objective, .noise = RandomKey(0)},
                                  engine::most_scored_in_step(step_rows, mesh));
  const auto raise_peak = [&](int64_t bytes) { cost.peak_bytes = std::max(cost.peak_bytes, bytes); };
  if (engine.strategy.keeps_reference)
    raise_peak(
        engine.dry_run(engine.reference_program(std::ssize(batches)), {.micro_batches = batches, .on_reference = true})
            .peak_bytes);
  const auto raise_peak_for_scoring = [&](const data::RowProfile& rows) {
    batches = engine.worst_case_micro_batches(rows);
    const int64_t scored_at_once = std::ssize(batches[0].scored_rows) * engine::micro_batches_at_once(mesh);
    raise_peak(
        dry_run(engine.forward_program(std::ssize(batches)), {.micro_batches = batches}, scored_at_once).peak_bytes);
  };
  if (const auto evaluated = job.scored_eval_rows(engine.row_cost())) raise_peak_for_scoring(*evaluated);
  if (const auto mismatched = job.mismatched_rows(engine.row_cost())) raise_peak_for_scoring(*mismatched);
  if (job.samples) raise_peak(peak_of_generation(engine, job.samples->load()));
  if (const auto rollout = job.rollout_load()) raise_peak(peak_of_generation(engine, *rollout));
  return cost;
}

// Returns what a rank holds on its device between steps.
int64_t state_bytes(engine::Session& session) {
  engine::Teacher* teacher = session.teacher();
  return session.engine().context.live_bytes() + (teacher != nullptr ? teacher->engine().context.live_bytes() : 0);
}

void reserve_memory(engine::Session& session, const engine::StepCost& cost) {
  engine::Engine& engine = session.engine();
  for (const auto& [place, bytes] : cost.offloaded_activation_bytes)
    engine.store.offload_allocator().activation_offload(engine.context, engine.strategy.activations, place, bytes);
  trim_heap();
  // Fragmentation in the pool may use part of the plan's headroom. Ranks that are threads of one process share the
  // pool, so for them this limit only costs some time.
  if (engine.context.device().is_cpu())
    ops::HostPool::global().set_resident_limit((state_bytes(session) + cost.peak_bytes) * 65 / 64 +
                                               ops::HostPool::kRoundingBytes);
  engine.context.reserve(cost.peak_bytes);
}

void merge_maxima(Json& kept, const Json& other) {
  if (kept.is_number()) kept = std::max(kept, other);
  if (!kept.is_object()) return;
  for (const auto& [key, value] : kept.items()) merge_maxima(value, other[key]);
}

// Returns the memory statistics for run.json. Each is the maximum over ranks.
Json memory_stats(engine::Session& session, const engine::StepCost& cost) {
  const engine::Engine& engine = session.engine();
  Json stats{{"state_bytes", state_bytes(session)}, {"activation_bytes", cost.peak_bytes}};
  for (int unit = 0; unit < std::ssize(cost.units); ++unit) {
    const auto [saved_bytes, transient_bytes, flops] = cost.units[unit];
    stats["units"][engine.spec().units[unit].name] = {{"stage", engine.strategy.stage_of(unit)},
                                                      {"saved_bytes", saved_bytes},
                                                      {"transient_bytes", transient_bytes},
                                                      {"flops", flops}};
  }
  for (const Json& other : comm::gather(engine.world.everyone(), stats)) merge_maxima(stats, other);
  return comm::broadcast(engine.world.everyone(), stats);
}

Json layout_of(const engine::Engine& engine) {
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
          {"kernels", engine.context.kernel_set().partial_rows != nullptr ? "fused" : "portable"},
          {"precision", name_of(strategy.precision)},
          {"ranks", mesh.ranks},
          {"shard_nodes", mesh.shard_nodes},
          {"threads", ops::host_threads()},
          {"parameters", parameters},
          {"trained_parameters", trained}};
}

}  // namespace

Json prepare_session(engine::Session& session, const Job& job, const JobPlan& planned) {
  engine::Engine& engine = session.engine();
  if (engine.world.is_first()) verify_programs(engine.spec(), engine.strategy);
  session.prepare_to_train();
  engine.cache_image_features({.folder = job.options.output_dir, .bytes = planned.output_bytes});
  const engine::StepCost cost = worst_step(session, job);
  reserve_memory(session, cost);
  Json plan = layout_of(engine);
  plan.update(memory_stats(session, cost));
  return plan;
}

}  // namespace braid::train
