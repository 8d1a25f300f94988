#include "train/planning.h"

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "config/task_options.h"
#include "engine/from_options.h"
#include "engine/layout/costs.h"
#include "engine/layout/teacher_layout.h"
#include "inference/generate/limits.h"
#include "model/export/export.h"
#include "plan/from_options.h"
#include "plan/measure.h"
#include "plan/report.h"
#include "plan/search.h"
#include "plan/suggestions.h"
#include "train/teacher.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mesh, ranks, shard_size, shard_nodes, stages, sequence, experts)

}  // namespace braid

namespace braid::train {
namespace {

// Without data or max_steps the run's length is unknown, so this assumes more checkpoints than are kept.
int64_t checkpoints_written(const Job& job) {
  const config::Interval& interval = job.options.save_steps;
  if (interval.is_never()) return 0;
  if (job.train_rows.size() == 0 && !job.options.max_steps)
    return std::max<int64_t>(job.options.save_total_limit, 1) + 1;
  return ceil_div(job.total_steps(), job.steps_in(interval));
}

// Returns the peak disk usage of checkpoints and the export. A new checkpoint is complete before an old one is pruned.
int64_t output_bytes(const PreparedJob& prepared, DType precision) {
  const config::Options& options = prepared.job.options;
  int64_t trained = 0;
  for (const GroupSpec& group : prepared.pretrained.model.spec.groups) trained += group.trainable ? group.elements : 0;
  const int64_t checkpoint = 3 * size_of(DType::f32) * trained;
  // A snapshot counts as a checkpoint, since recovery writes it to disk.
  const int64_t written = checkpoints_written(prepared.job) + (options.snapshot_steps > 0 ? 1 : 0);
  const int64_t kept = options.save_total_limit == 0 ? written : std::min(written, options.save_total_limit);
  const int64_t export_bytes = size_of(model::export_type(options.save_dtype, precision).dtype) * trained;
  return (kept + (options.load_best_model_at_end ? 1 : 0)) * checkpoint + (written > kept ? checkpoint : export_bytes);
}

// Subtracts the existing checkpoints, which will be either kept or replaced.
int64_t remaining_output_bytes(const PreparedJob& prepared, const plan::Problem& problem) {
  const std::string& folder = prepared.job.options.output_dir;
  return folder.empty()
             ? 0
             : output_bytes(prepared, problem.context.precision()) - checkpoint::CheckpointFolders(folder).bytes();
}

// Describes the cluster, on rank 0 only. If nodes differ in memory, the smallest counts.
plan::Machine machine_of(comm::World& world, const config::Options& options, const ops::Context& context,
                         const std::optional<plan::Machine>& described) {
  const bool on_cpu = context.device().is_cpu();
  const Json rank_memories =
      comm::gather(world.everyone(), Json::array({usable_memory_bytes() / world.ranks_on_own_node(),
                                                  on_cpu ? 0 : ops::total_memory_bytes(context.device())}));
  if (!world.is_first()) return {};
  plan::Machine machine = described ? *described : plan::this_machine(plan::measure_config(options));
  machine.ranks_per_node = world.ranks_per_node();
  machine.nodes = world.size() / machine.ranks_per_node;
  if (!on_cpu) machine.gpu_memory_bytes = rank_memories[0][1];
  for (const Json& memory : rank_memories) {
    machine.host_memory_bytes = std::min(machine.host_memory_bytes, memory[0].get<int64_t>() * machine.ranks_per_node);
    machine.gpu_memory_bytes = std::min(machine.gpu_memory_bytes, memory[1].get<int64_t>());
  }
  return machine;
}

Json hardware_of(const plan::Problem& problem) {
  return {problem.machine.name, problem.machine.nodes, problem.machine.ranks_per_node};
}

// Returns the layout in a plan's record. What the record leaves null comes from the options.
engine::LayoutConfig recorded_layout(config::Options options, const Json& record) {
  for (const config::Option& option : config::area_named("Layout").options)
    config::restore_option(options, option, record);
  return engine::layout_config(options);
}

// On the same hardware a resumed run keeps its layout, and so stays bitwise reproducible, even if the machine's
// measured performance or free disk space has changed.
std::optional<engine::LayoutConfig> layout_to_keep(const config::Options& options, const plan::Problem& problem,
                                                   const Json& resumed) {
  if (resumed.is_null()) return std::nullopt;
  const Json& plan = resumed.at("plan");
  if (plan.value("planned_for", Json()) != hardware_of(problem)) return std::nullopt;
  for (const char* area : {"Hardware", "Layout", "Lossy exchange"}) {
    for (const config::Option& option : config::area_named(area).options) {
      const Json earlier = resumed.at("options").value(option.name, config::option_value(config::Options{}, option));
      if (option.name != "trace" && earlier != config::option_value(options, option)) return std::nullopt;
    }
  }
  return recorded_layout(options, plan);
}

// Rank 0's choice, in the form in which it is broadcast.
struct Choice {
  Json record;
  std::string summary;
  int snapshot_slots = 0;
  double step_seconds = 0;
  Mesh mesh;
  int64_t bytes_outside_allocator = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Choice, record, summary, snapshot_slots, step_seconds, mesh, bytes_outside_allocator)

Choice choose_or_refuse(const config::Options& options, plan::Problem& problem,
                        const std::optional<engine::LayoutConfig>& earlier) {
  const plan::Estimate chosen = choose_with_snapshots(problem, earlier);
  if (!chosen.fits()) throw InputError("{}", plan::refusal(problem, chosen, plan::suggestions(problem, chosen)));
  const config::Options planned = engine::with_layout(options, chosen.layout);
  Json record;
  for (const config::Option& option : config::area_named("Layout").options)
    record[option.name] = config::option_value(planned, option);
  record.erase("offload_dir");
  record.update({{"snapshot_slots", problem.snapshot_slots},
                 {"planned_for", hardware_of(problem)},
                 {"predicted", plan::plan_metrics(problem, chosen)}});
  return {.record = std::move(record),
          .summary = plan::summarise(problem, chosen),
          .snapshot_slots = problem.snapshot_slots,
          .step_seconds = chosen.step_seconds,
          .mesh = chosen.strategy.mesh,
          .bytes_outside_allocator = problem.bytes_outside_allocator(chosen.strategy.mesh)};
}

// Creates the mesh's communicators, and returns the most GPU memory that any rank will hold outside the allocator.
int64_t measure_outside_allocator(comm::World& world, const Mesh& mesh, c10::Device device) {
  // Libraries load each kernel at its first launch, and a step has more kernels than the start-up check.
  constexpr int64_t kLoadedLaterBytes = 256L << 20;
  // The result is rounded up, so that small changes in another program's usage do not cause endless replanning.
  constexpr int64_t kGranuleBytes = 64L << 20;
  world.connect(mesh, device);
  const Json per_rank = comm::all_gather(world.everyone(), ops::bytes_outside_allocator(device));
  return round_up(std::ranges::max(per_rank.get<std::vector<int64_t>>()), kGranuleBytes) + kLoadedLaterBytes;
}

// Generation keeps the tokenizer in memory, and a session keeps another for its rows. Otherwise it is freed, but heap
// fragmentation from parsing it keeps some of its pages resident.
int64_t tokenizer_bytes_per_file_byte(const Job& job) {
  if (job.session_samples) return 11;
  return config::generates_text(job.options) ? 7 : 3;
}

// The next optimizer step waits for a save's copy, which compute hides if it takes under about half a step.
bool would_wait_for_disk(const plan::Problem& problem, const plan::Estimate& chosen) {
  constexpr double kNoticeableSeconds = 0.1;
  const double write_seconds = 1.0 * chosen.checkpoint_bytes * problem.ranks() / problem.machine.disk_write_bandwidth;
  return problem.saves_while_training && write_seconds > chosen.step_seconds / 2 + kNoticeableSeconds;
}

}  // namespace

plan::Problem problem_of(const PreparedJob& prepared, plan::Machine machine, ops::Context context) {
  const auto& [job, pretrained, teacher] = prepared;
  const config::Options& options = job.options;
  data::RowCost cost = engine::measure_row_cost(pretrained, static_cast<int>(machine.nodes * machine.ranks_per_node));
  if (teacher) cost = engine::shared_with_teacher(cost, teacher->model.spec);
  plan::Problem problem{.pretrained = &pretrained,
                        .config = plan::plan_config(options),
                        .machine = std::move(machine),
                        .context = std::move(context),
                        .rows = job.step_rows(cost)};
  if (teacher) problem.teacher = &*teacher;
  problem.eval_rows = job.scored_eval_rows(cost);
  if (teacher)
    check_teacher_length(*teacher,
                         std::max(problem.rows.longest[0], problem.eval_rows.value_or(problem.rows).longest[0]));
  problem.mismatched_rows = job.mismatched_rows(cost);
  problem.rollout = job.rollout_load();
  problem.samples = job.samples ? job.samples->load() : job.session_samples;
  for (const auto& load : {problem.rollout, problem.samples}) {
    if (load) inference::check_length_limit(*problem.pretrained, load->context());
  }
  problem.data_bytes = job.train_rows.memory_bytes() + job.eval_rows.memory_bytes();
  if (pretrained.config.tower) problem.data_bytes += pretrained.tuning.tower.feed->most_bytes();
  problem.saves_while_training =
      checkpoints_written(job) > 1 || options.snapshot_steps > 0 || options.load_best_model_at_end;
  if (const Path tokenizer = pretrained.source.file("tokenizer.json"); std::filesystem::exists(tokenizer))
    problem.data_bytes +=
        tokenizer_bytes_per_file_byte(job) * static_cast<int64_t>(std::filesystem::file_size(tokenizer));
  return problem;
}

std::optional<std::string> find_resource_shortage(const PreparedJob& prepared, const plan::Problem& problem) {
  const config::Options& options = prepared.job.options;
  const int64_t limit = (problem.machine.on_cpu() ? options.memory_limit : options.host_memory_limit).bytes;
  // A limit too low for the runtime itself is the planner's to refuse, with one that would do.
  if (limit > problem.machine.host_runtime_bytes && peak_resident_bytes() > limit) {
    return fmt::format(
        "reading the tokenizer and the data takes {}, and the limit is {}. Raise it, or read fewer "
        "rows with max_samples",
        log::bytes(peak_resident_bytes()), log::bytes(limit));
  }
  const int64_t needed = remaining_output_bytes(prepared, problem);
  const auto free = static_cast<int64_t>(
      std::filesystem::space(nearest_existing(options.output_dir.empty() ? "." : options.output_dir)).available);
  if (needed <= free) return std::nullopt;
  const std::string shortage =
      fmt::format("{} more in {}, and its disk has {} free", log::bytes(needed), options.output_dir, log::bytes(free));
  if (options.save_steps.is_never()) return "output_dir: the result needs " + shortage;
  const bool could_keep_fewer = options.save_total_limit != 1 && checkpoints_written(prepared.job) > 1;
  return fmt::format("output_dir: checkpoints and the result need {}. {}--save-steps 0 saves no checkpoints", shortage,
                     could_keep_fewer ? "--save-total-limit 1 needs less, and " : "");
}

void reserve_output_space(const PreparedJob& prepared, plan::Problem& problem) {
  const int64_t needed = remaining_output_bytes(prepared, problem);
  const config::Options& options = prepared.job.options;
  if (needed > 0 && are_on_one_disk(options.output_dir, engine::offload_folder(options)))
    problem.machine.disk_bytes = std::max<int64_t>(0, problem.machine.disk_bytes - needed);
}

plan::Estimate choose_with_snapshots(plan::Problem& problem, const std::optional<engine::LayoutConfig>& earlier) {
  const auto choose_with = [&](int slots) {
    problem.snapshot_slots = slots;
    const std::optional<plan::Estimate> kept =
        earlier ? std::optional(plan::Estimator(problem).estimate(*earlier)) : std::nullopt;
    return kept && kept->fits() ? *kept : plan::choose_layout(problem);
  };
  if (problem.config.snapshot_steps > 0) {
    // Two slots, so that one holds a complete snapshot while the other is written.
    plan::Estimate with_slots = choose_with(2);
    if (with_slots.fits()) return with_slots;
    plan::Estimate without = choose_with(0);
    if (without.fits()) {
      log::warn("snapshots go straight to disk: no layout has room for their {} of shared memory a rank",
                log::bytes(2.0 * without.checkpoint_bytes));
    }
    return without;
  }
  plan::Estimate chosen = choose_with(0);
  if (problem.config.snapshot_steps || !chosen.fits() || !would_wait_for_disk(problem, chosen)) return chosen;
  problem.snapshot_slots = 1;
  if (plan::Estimate with_slot = plan::Estimator(problem).estimate(chosen.layout); with_slot.fits()) return with_slot;
  problem.snapshot_slots = 0;
  return chosen;
}

JobPlan plan_job(const PreparedJob& prepared, comm::World& world, const std::optional<plan::Machine>& described,
                 const Json& resumed) {
  const config::Options& options = prepared.job.options;
  ops::start_host(options.threads);
  const ops::Context context = ops::open_context(engine::device_request(options));
  const plan::Machine machine = machine_of(world, options, context, described);
  std::optional<plan::Problem> problem;
  if (world.is_first()) {
    problem = problem_of(prepared, machine, context);
    if (const auto shortage = find_resource_shortage(prepared, *problem)) throw InputError("{}", *shortage);
    reserve_output_space(prepared, *problem);
  }
  const auto choose = [&](const std::optional<engine::LayoutConfig>& earlier) {
    const Json on_first = problem ? Json(choose_or_refuse(options, *problem, earlier)) : Json();
    return comm::broadcast(world.everyone(), on_first).get<Choice>();
  };
  Choice chosen = choose(problem ? layout_to_keep(options, *problem, resumed) : std::nullopt);
  // If a GPU has less free memory than the plan assumed, the layout is kept if it still fits, and otherwise replanned.
  while (!context.device().is_cpu()) {
    const int64_t shortfall =
        measure_outside_allocator(world, chosen.mesh, context.device()) - chosen.bytes_outside_allocator;
    if (shortfall <= 0) break;
    if (problem) problem->extra_bytes_outside_allocator += shortfall;
    chosen = choose(recorded_layout(options, chosen.record));
  }
  if (context.device().is_cpu() && engine::layout_config(options).offloads_to(Tier::host))
    log::warn("on a CPU, offloading to the host saves no memory; disk does");
  return {.layout = recorded_layout(options, chosen.record),
          .snapshot_slots = chosen.snapshot_slots,
          .step_seconds = chosen.step_seconds,
          .output_bytes = options.output_dir.empty() ? 0 : output_bytes(prepared, context.precision()),
          .record = chosen.record,
          .summary = chosen.summary};
}

}  // namespace braid::train
