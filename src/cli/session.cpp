// `braid session`: the worker of the Python API's Session. Rank 0 reads a request from each line of standard input, and
// writes a line of JSON for each, after a first one that has the plan. An empty line, or the end of the input, ends it.

#include <iostream>

#include <fcntl.h>
#include <unistd.h>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/worker.h"
#include "config/session_options.h"
#include "launch/from_options.h"
#include "launch/heartbeat.h"
#include "launch/launcher.h"
#include "launch/stop_signal.h"
#include "train/remote/remote_session.h"
#include "train/resolve.h"

namespace braid::cli {
namespace {

// Takes standard output for the replies. What libraries such as NCCL print then goes to standard error.
class Replies {
 public:
  Replies() : file_(fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w"), &std::fclose) {
    if (!file_) throw RunError("a session needs standard output for its replies");
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }

  void write(const Json& reply) const {
    fmt::print(file_.get(), "{}\n", to_line(reply));
    std::fflush(file_.get());
  }

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

void answer_requests(const config::Settings& settings, comm::World& world, const Replies& replies) {
  train::RemoteSession session(settings, world);
  Json reply{{"result", session.plan()}};
  while (true) {
    log::enter_stage("waiting for a call");
    std::string request;
    if (world.is_first()) {
      replies.write(reply);
      std::getline(std::cin, request);
    }
    request = comm::broadcast(world.everyone(), request);
    if (request.empty()) return;
    reply = session.answer(request);
  }
}

}  // namespace

ExitStatus session(const config::Settings& settings) {
  config::check_session_options(settings);
  const config::Options& options = settings.options();
  const launch::LaunchConfig launch_config = launch::launch_config(options);
  const std::optional<launch::RankEnv> rank_env = launch::read_rank_env(launch_config);
  if (rank_env && rank_env->launcher != "braid" && rank_env->world_size > 1)
    throw InputError("a session starts its own ranks, so run one Python process, without a launcher, and set ranks");
  if (!rank_env) launch::check_launch_config(launch_config);
  const NodePlan node = plan_node(options, rank_env);
  const int ranks = rank_env ? rank_env->world_size : node.ranks * options.nnodes.value_or(1);
  log::silence_this_thread(rank_env && launch::another_process_logs_settings());
  train::check_training_settings(settings, ranks);
  log::silence_this_thread(false);
  if (!rank_env && ranks > 1) return run_as_launcher(settings, node.ranks);

  const Replies replies;
  const RankWork work = [&](const config::Settings& own, comm::World& world) { answer_requests(own, world, replies); };
  if (ranks == 1) {
    comm::World single_rank;
    work(settings, single_rank);
    return kDone;
  }
  // The launcher started this worker with the stop signals blocked.
  launch::restore_default_stop_signals();
  launch::start_heartbeat(rank_env);
  run_as_worker(settings, *rank_env, work);
  return kDone;
}

}  // namespace braid::cli
