#include "cli/hardware.h"

#include "config/recipes.h"
#include "base/environment.h"
#include "launch/cpus.h"
#include "launch/gpus.h"
#include "launch/rank_env.h"
#include "plan/measure.h"
#include "engine/engine.h"
#include "train/planning.h"
#include "train/worker.h"

namespace braid::cli {

// A user who says where ranks run means this machine.
std::optional<Machine> described_hardware(const Settings& settings) {
  const Options& options = settings.options();
  const bool placed = settings.is_set("device") || ranks_asked(options) || options.nnodes;
  const bool by_recipe = options.hardware.empty() && !options.recipe.empty() && !placed;
  const std::string name = by_recipe ? find_recipe(options.recipe).hardware : options.hardware;
  if (name.empty() || name == "here") return std::nullopt;
  if (options.device != "auto") throw InputError("device has no effect with hardware {}", name);
  Machine machine = described_machine(name);
  const int64_t ranks = ranks_asked(options).value_or(machine.ranks_per_node);
  if (!machine.on_cpu() && ranks > machine.ranks_per_node)
    throw InputError("{} ranks are asked for on a node, and {} has {} GPUs on each", ranks, name,
                     machine.ranks_per_node);
  if (machine.on_cpu()) {
    for (double* rate : {&machine.fp32_flops, &machine.half_precision_flops}) *rate *= 1.0 * machine.ranks_per_node / ranks;
  }
  machine.ranks_per_node = ranks;
  machine.nodes = options.nnodes.value_or(machine.nodes);
  return machine;
}

Machine local_machine(Options options) {
  const NodePlan node = plan_node(options, std::nullopt);
  if (!options.threads && node.ranks > 1 && variable("OMP_NUM_THREADS").empty())
    options.threads = std::ssize(share_of_cores(read_cpus().cores, 0, node.ranks));
  Machine machine = this_machine(options);
  machine.name = fmt::format("this machine ({})", machine.name);
  machine.ranks_per_node = node.ranks;
  machine.nodes = options.nnodes.value_or(1);
  return machine;
}

RankCount count_ranks(const Settings& settings) {
  const Options& options = settings.options();
  const bool trains = settings.command() == kTrain;
  if (const std::optional<Machine> machine = trains ? std::nullopt : described_hardware(settings))
    return {machine->nodes * machine->ranks_per_node, machine->ranks_per_node};
  const std::optional<RankEnv> rank_env = trains && !options.print_launch.on ? read_rank_env(options) : std::nullopt;
  const int on_node = ranks_on_node(options, rank_env);
  return {rank_env ? rank_env->world_size : on_node * options.nnodes.value_or(1), on_node};
}

bool check_mesh(const std::optional<Machine>& described, const Options& options, RankCount count) {
  std::vector<Gpu> gpus = described || options.device == "cpu" ? std::vector<Gpu>() : read_gpus();
  if (described && described->is_mi300x) gpus.push_back({std::string(kMi300x)});
  return gpu_hints(gpus, gpu_job(options, count.on_node, count.ranks == count.on_node)).contains("NCCL_MIN_NCHANNELS");
}

Problem problem_on(const PreparedJob& prepared, const Machine& machine, bool is_described) {
  const Options& options = prepared.job.options;
  return problem_of(prepared, machine,
                    is_described ? imagined_context(machine, options) : ops::open_context(device_request(options)));
}

}  // namespace braid::cli
