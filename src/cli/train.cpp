#include "train/train.h"

#include "backend/ops/self_check.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/launch_commands.h"
#include "cli/worker.h"
#include "launch/caller.h"
#include "launch/from_options.h"
#include "launch/heartbeat.h"
#include "launch/launcher.h"
#include "launch/stop_signal.h"
#include "train/resolve.h"

namespace braid::cli {
namespace {

ExitStatus status_after(train::Outcome outcome) {
  return outcome == train::Outcome::finished ? kDone : kStoppedAndSaved;
}

void warn_if_restarts_unused(const config::Settings& settings, const std::optional<launch::RankEnv>& rank_env) {
  if (!settings.is_set("max_restarts") || settings.options().max_restarts == 0) return;
  if (rank_env) {
    log::warn("max_restarts has no effect under another launcher; set that one's own");
  } else if (settings.options().nnodes > 1) {
    log::warn("max_restarts has no effect on several nodes; torchrun and dlrover-run restart those");
  } else if (const auto pipe = piped_input(settings)) {
    log::warn("max_restarts has no effect, since {} can be read only once", *pipe);
  }
}

}  // namespace

// This process may be a launcher, a worker that some launcher has started or, if it reads its input from a pipe, the
// whole run.
ExitStatus train(const config::Settings& settings) {
  launch::catch_stop_signals();
  const config::Options& options = settings.options();
  const launch::LaunchConfig launch_config = launch::launch_config(options);
  const std::optional<launch::RankEnv> rank_env =
      options.print_launch.on ? std::nullopt : launch::read_rank_env(launch_config);
  if (!rank_env) launch::check_launch_config(launch_config);
  const NodePlan node = plan_node(options, rank_env);
  const int ranks = rank_env ? rank_env->world_size : node.ranks * options.nnodes.value_or(1);
  log::silence_this_thread(rank_env && launch::another_process_logs_settings());
  train::check_training_settings(settings, ranks);
  if (!options.print_launch.on) warn_if_restarts_unused(settings, rank_env);
  log::silence_this_thread(false);
  launch::tell_caller({{"output_dir", options.output_dir}});

  if (options.print_launch.on) {
    fmt::print("{}", launch_commands(settings, node.ranks, node.on_cpu));
    return kDone;
  }
  if (!rank_env && (ranks > 1 || !piped_input(settings))) return run_as_launcher(settings, node.ranks);
  launch::start_heartbeat(rank_env);
  train::Outcome outcome{};
  const RankWork work = [&](const config::Settings& worker_settings, comm::World& world) {
    try {
      outcome = train::train(worker_settings, world);
    } catch (const ops::KernelCrashed& crash) {
      if (rank_env) launch::exit_for_restart(crash.what());
      throw;
    }
  };
  if (rank_env && ranks > 1) {
    run_as_worker(settings, *rank_env, work);
  } else {
    comm::World single_rank;
    work(settings, single_rank);
  }
  return status_after(outcome);
}

}  // namespace braid::cli
