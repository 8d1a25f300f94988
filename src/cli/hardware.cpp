#include "cli/hardware.h"

#include "base/environment.h"
#include "cli/worker.h"
#include "config/recipes.h"
#include "engine/from_options.h"
#include "launch/cpus.h"
#include "launch/from_options.h"
#include "launch/gpus.h"
#include "launch/rank_env.h"
#include "plan/from_options.h"
#include "plan/measure.h"
#include "train/planning.h"

namespace braid::cli {

// A recipe's hardware is ignored if the user sets the device, ranks or nodes, which refer to this machine.
std::optional<plan::Machine> described_hardware(const config::Settings& settings) {
  const config::Options& options = settings.options();
  const bool placed = settings.is_set("device") || launch::requested_ranks(options) || options.nnodes;
  const bool by_recipe = options.hardware.empty() && !options.recipe.empty() && !placed;
  const std::string name = by_recipe ? config::find_recipe(options.recipe).hardware : options.hardware;
  if (name.empty() || name == "here") return std::nullopt;
  if (options.device != "auto") throw InputError("device has no effect with hardware {}", name);
  plan::Machine machine = plan::described_machine(name);
  const int64_t ranks = launch::requested_ranks(options).value_or(machine.ranks_per_node);
  if (!machine.on_cpu() && ranks > machine.ranks_per_node)
    throw InputError("{} ranks are asked for on a node, and {} has {} GPUs on each", ranks, name,
                     machine.ranks_per_node);
  if (machine.on_cpu()) {
    for (double* rate : {&machine.fp32_flops, &machine.narrow_flops}) *rate *= 1.0 * machine.ranks_per_node / ranks;
  }
  machine.ranks_per_node = ranks;
  machine.nodes = options.nnodes.value_or(machine.nodes);
  return machine;
}

plan::Machine local_machine(config::Options options) {
  const NodePlan node = plan_node(options, std::nullopt);
  if (!options.threads && node.ranks > 1 && variable("OMP_NUM_THREADS").empty())
    options.threads = std::ssize(launch::share_of_cores(launch::read_cpus().cores, 0, node.ranks));
  plan::Machine machine = plan::this_machine(plan::measure_config(options));
  machine.name = fmt::format("this machine ({})", machine.name);
  machine.ranks_per_node = node.ranks;
  machine.nodes = options.nnodes.value_or(1);
  return machine;
}

config::RankCount count_ranks(const config::Settings& settings) {
  const config::Options& options = settings.options();
  const bool trains = settings.command() == config::kTrain || settings.command() == config::kSweep;
  if (const std::optional<plan::Machine> machine = trains ? std::nullopt : described_hardware(settings))
    return {machine->nodes * machine->ranks_per_node, machine->ranks_per_node};
  const std::optional<launch::RankEnv> rank_env =
      trains && !options.print_launch.on ? launch::read_rank_env(launch::launch_config(options)) : std::nullopt;
  const int on_node = ranks_on_node(options, rank_env);
  return {rank_env ? rank_env->world_size : on_node * options.nnodes.value_or(1), on_node};
}

bool check_mi300x_mesh(const std::optional<plan::Machine>& described, const config::Options& options,
                       config::RankCount count) {
  std::vector<launch::Gpu> gpus =
      described || options.device == "cpu" ? std::vector<launch::Gpu>() : launch::read_gpus();
  if (described && described->is_mi300x) gpus.push_back({std::string(launch::kMi300x)});
  return launch::gpu_env_defaults(gpus, launch::gpu_job(options, count.on_node, count.ranks == count.on_node))
      .contains("NCCL_MIN_NCHANNELS");
}

plan::Problem problem_on(const train::PreparedJob& prepared, const plan::Machine& machine, bool is_described) {
  const ops::DeviceRequest device = engine::device_request(prepared.job.options);
  return train::problem_of(prepared, machine,
                           is_described ? plan::dry_context_for(machine, device) : ops::open_context(device));
}

}  // namespace braid::cli
