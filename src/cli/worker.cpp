#include "cli/worker.h"

#include <array>

#include <unistd.h>

#include "backend/comm/gloo.h"
#include "backend/comm/messages.h"
#include "backend/device/device.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/home.h"
#include "base/json.h"
#include "base/log.h"
#include "launch/cpus.h"
#include "launch/from_options.h"
#include "launch/gpus.h"
#include "launch/launcher.h"
#include "launch/watchdog.h"

namespace braid::cli {
namespace {

constexpr const char* kNoticeKey = "braid/notice";

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

comm::Rendezvous connect_to_store(const launch::RendezvousConfig& terms) {
  const launch::RankEnv& rank_env = terms.rank_env;
  if (rank_env.rank > 0 || rank_env.launcher_serves_store) {
    launch::wait_for_master(terms);
    return {launch::store_address(rank_env), rank_env.master_port, std::nullopt, terms.timeout};
  }
  launch::Socket listener = rank_env.store_listener ? launch::Socket(*rank_env.store_listener)
                                                    : launch::listen_as_master(rank_env, rank_env.master_port);
  // Behind NAT, a node may not reach itself by the address that others use.
  const std::string own_address = listener.own_address();
  return {own_address, rank_env.master_port, listener.release(), terms.timeout};
}

// Returns the folder for the job's secret. Ranks on several nodes share a training run's output_dir. Other commands
// have none, and need a shared BRAID_HOME.
Path folder_of_secret(const config::Settings& settings, const launch::RankEnv& rank_env) {
  if (rank_env.on_one_node()) return std::filesystem::temp_directory_path();
  return settings.command() == config::kTrain ? Path(settings.options().output_dir) : braid_home();
}

void set_for_this_rank(config::Settings& settings, std::string_view name, const std::string& value,
                       const std::string& source) {
  settings.set(config::find_option(name, config::kTrain, name), {value}, source);
}

// Ranks with the same CPU affinity divide those cores among them. Ranks that a launcher has bound keep their cores.
void assign_cores(config::Settings& settings, const launch::RankEnv& rank_env, comm::World& world) {
  const std::vector<launch::Core> cores = launch::read_cpus().cores;
  const Json host_and_cores{host_name(), cores};
  const Json all = comm::all_gather(world.everyone(), host_and_cores);
  const std::vector<launch::Core> share =
      launch::share_of_cores(cores, std::count(all.begin(), all.begin() + world.rank(), host_and_cores),
                             std::count(all.begin(), all.end(), host_and_cores));
  launch::pin_process(share);
  // torchrun sets this to 1 wherever the user has not.
  const std::string asked = variable("OMP_NUM_THREADS");
  if (settings.options().threads || (!asked.empty() && (asked != "1" || rank_env.launcher != "torchrun"))) return;
  set_for_this_rank(settings, "threads", std::to_string(share.size()), "this rank's cores");
}

bool names_one_device(const config::Options& options) {
  return options.device.find(':') != std::string::npos;
}

// A worker drives one GPU, and another launcher decides how many workers there are.
void warn_of_idle_gpus(const config::Options& options, const launch::RankEnv& rank_env, int ranks, int visible) {
  if (rank_env.launcher == "braid" || launch::requested_ranks(options) || ranks >= visible) return;
  log::warn(
      "this node has {} GPUs, and only {} of them will be used: each rank takes one, and {} started {} here. "
      "To use them all, {}",
      visible, ranks, rank_env.launcher.empty() ? "the launcher" : rank_env.launcher, ranks,
      rank_env.launcher == "srun"
          ? fmt::format("give srun --ntasks-per-node {}", visible)
          : fmt::format("start {} ranks on each node; --print-launch --gpus {} shows how", visible, visible));
}

void assign_device(config::Settings& settings, const launch::RankEnv& rank_env, comm::World& world) {
  const auto [type, count] = ops::find_accelerators(settings.options().device);
  const Json hosts = comm::all_gather(world.everyone(), host_name());
  // A launcher that only sets RANK and WORLD_SIZE does not say which of a node's ranks this is.
  const bool has_local_rank = !rank_env.launcher.empty() || !variable("LOCAL_RANK").empty();
  const int64_t index =
      has_local_rank ? rank_env.local_rank : std::count(hosts.begin(), hosts.begin() + world.rank(), host_name());
  // A job scheduler may make only one GPU visible to each rank.
  if (count <= 1 || names_one_device(settings.options())) return;
  set_for_this_rank(settings, "device", fmt::format("{}:{}", type, index), "this rank's GPU");
  if (settings.command() == config::kTrain)
    warn_of_idle_gpus(settings.options(), rank_env, static_cast<int>(std::ranges::count(hosts, Json(host_name()))),
                      count);
}

}  // namespace

int ranks_on_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env) {
  if (rank_env) return rank_env->local_size.value_or(rank_env->local_rank + 1);
  const auto [type, visible] = ops::find_accelerators(options.device);
  return launch::requested_ranks(options).value_or(names_one_device(options) ? 1 : std::max(visible, 1));
}

NodePlan plan_node(const config::Options& options, const std::optional<launch::RankEnv>& rank_env) {
  const auto [type, visible] = ops::find_accelerators(options.device);
  const bool on_cpu = type == "cpu" || (options.device == "auto" && visible == 0 && !options.gpus);
  const int ranks = ranks_on_node(options, rank_env);
  if (on_cpu && options.allow_partial_xgmi && !rank_env) log::warn("allow_partial_xgmi has no effect on CPU");
  if (on_cpu && options.print_launch.on && options.device == "auto") {
    log::warn(
        "no GPU is visible here, so these commands are for CPUs. For GPUs elsewhere, say --gpus in place of --ranks");
  }
  // A command may be printed on one machine, to be run on others.
  if (on_cpu || options.print_launch.on) return {ranks, on_cpu};

  if (names_one_device(options) && ranks > 1)
    throw InputError("device {} is one GPU, and this node has {} ranks; say {}", options.device, ranks, type);
  const bool each_sees_its_own = rank_env && rank_env->launcher == "srun" && visible == 1;
  if (ranks > visible && (ranks > 1 || options.gpus) && !each_sees_its_own) {
    throw InputError(
        "{} GPUs are asked for on this node, and {} are visible to this LibTorch. For ranks on the CPU, add --device "
        "cpu",
        ranks, visible);
  }
  // With several ranks, this warning waits until after the rendezvous, when the node's rank count is known.
  if (rank_env && rank_env->world_size == 1 && !names_one_device(options))
    warn_of_idle_gpus(options, *rank_env, 1, visible);
  const bool one_node = rank_env ? rank_env->on_one_node() : options.nnodes.value_or(1) == 1;
  launch::apply_env_defaults(launch::gpu_env_defaults(launch::read_gpus(), launch::gpu_job(options, ranks, one_node)));
  return {ranks, false};
}

std::optional<std::string> piped_input(const config::Settings& settings) {
  const config::Options& options = settings.options();
  for (const auto& inputs : {options.data,
                             options.eval_data,
                             {options.chat_template, options.deepspeed, options.accelerate_config, settings.file()}}) {
    for (const std::string& input : inputs) {
      if (std::filesystem::is_other(input)) return input;
    }
  }
  return std::nullopt;
}

ExitStatus run_as_launcher(const config::Settings& settings, int ranks) {
  if (const auto pipe = piped_input(settings))
    throw InputError("{} can be read only once, and each rank reads it. Save it as a file", *pipe);
  const config::Options& options = settings.options();
  std::optional<launch::Recovery> recovery;
  if (settings.command() == config::kTrain) recovery = {options.output_dir, options.max_restarts};
  return static_cast<ExitStatus>(launch::launch_workers(launch::launch_config(options), ranks, recovery));
}

void run_as_worker(config::Settings settings, const launch::RankEnv& rank_env, const RankWork& work) {
  // c10d would print a page of its own about each lost connection.
  ops::keep_libtorch_quiet();
  const config::Options& options = settings.options();
  const Path job = settings.command() == config::kTrain ? options.output_dir : options.model;
  const launch::RendezvousConfig terms{rank_env, std::filesystem::weakly_canonical(std::filesystem::absolute(job)) / "",
                                       std::chrono::seconds(options.rendezvous_timeout),
                                       folder_of_secret(settings, rank_env)};
  log::silence_this_thread(rank_env.local_rank > 0);
  const comm::Rendezvous store = connect_to_store(terms);
  launch::Rendezvous rendezvous =
      rank_env.rank == 0
          ? launch::host_rendezvous(terms, [&](const std::string& notice) { store.set(kNoticeKey, notice); })
          : launch::join_rendezvous(terms, [&] { return store.find(kNoticeKey); });

  log::silence_this_thread(rank_env.rank > 0);
  launch::Watchdog watchdog(rank_env, std::move(rendezvous.links), std::chrono::seconds(options.heartbeat_timeout));
  std::optional<comm::World> world;
  try {
    const std::string interfaces = rank_env.on_one_node() ? "" : variable("GLOO_SOCKET_IFNAME");
    world.emplace(rank_env.rank, rank_env.world_size,
                  store.gloo(rendezvous.generation, rank_env.rank, rendezvous.own_address,
                             interfaces.substr(0, interfaces.find(','))),
                  fmt::format("{} {}", host_name(), rank_env.node_rank.value_or(0)));
    assign_cores(settings, rank_env, *world);
    assign_device(settings, rank_env, *world);
    if (auto connect = store.for_device(rendezvous.generation, rank_env.rank, ops::open_device(options.device)))
      world->connect_mesh_by(std::move(*connect));
    work(settings, *world);
    watchdog.finish();
  } catch (const std::exception& error) {
    watchdog.fail(error);
  }
}

}  // namespace braid::cli
