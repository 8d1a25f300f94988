#include "train/train.h"

#include "cli/commands.h"
#include "base/log.h"
#include "launch/commands.h"
#include "launch/launcher.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"
#include "backend/ops/self_check.h"
#include "train/resolve.h"
#include "train/worker.h"

namespace braid::cli {
namespace {

ExitStatus status_after(Outcome outcome) {
  return outcome == Outcome::finished ? kDone : kStoppedAndSaved;
}

void warn_of_idle_restarts(const Settings& settings, const std::optional<RankEnv>& rank_env) {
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

// One process may be a launcher, a worker that some launcher has started, or, if it reads a pipe, a whole run.
ExitStatus train(const Settings& settings) {
  catch_stop_signals();
  const Options& options = settings.options();
  const std::optional<RankEnv> rank_env = options.print_launch.on ? std::nullopt : read_rank_env(options);
  if (!rank_env) check_launch_options(options);
  const NodePlan node = plan_node(options, rank_env);
  const int ranks = rank_env ? rank_env->world_size : node.ranks * options.nnodes.value_or(1);
  log::silence_this_thread(rank_env && repeats_another_process());
  check_training_settings(settings, ranks);
  if (!options.print_launch.on) warn_of_idle_restarts(settings, rank_env);
  log::silence_this_thread(false);

  if (options.print_launch.on) {
    fmt::print("{}", launch_commands(settings, node.ranks, node.on_cpu));
    return kDone;
  }
  if (!rank_env && (ranks > 1 || !piped_input(settings)))
    return static_cast<ExitStatus>(launch_workers(settings, node.ranks));
  start_heartbeat(rank_env);
  Outcome outcome{};
  const RankWork work = [&](const Settings& own, World& world) {
    try {
      outcome = braid::train(own, world);
    } catch (const ops::KernelCrashed& crash) {
      if (rank_env) end_for_restart(crash.what());
      throw;
    }
  };
  if (rank_env && ranks > 1) {
    run_as_worker(settings, *rank_env, work);
  } else {
    World alone;
    work(settings, alone);
  }
  return status_after(outcome);
}

}  // namespace braid::cli
