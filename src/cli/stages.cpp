#include "cli/stages.h"

#include "base/error.h"
#include "base/log.h"
#include "launch/launcher.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"
#include "engine/engine.h"
#include "train/resolve.h"

namespace braid::cli {

ExitStatus run_in_stages(const Settings& settings, const RankWork& work) {
  const int stages = settings.options().pipeline_stages.value_or(1);
  if (stages == 1) {
    World alone;
    work(settings, alone);
    return kDone;
  }
  const std::optional<RankEnv> rank_env = read_rank_env(settings.options());
  if (rank_env && rank_env->world_size != stages)
    throw InputError("pipeline_stages is {}, and the launcher started {} ranks", stages, rank_env->world_size);
  Options on_this_node = settings.options();
  on_this_node.ranks = stages;
  plan_node(on_this_node, rank_env);
  if (!rank_env) return static_cast<ExitStatus>(launch_workers(settings, stages));

  // The launcher has started this with them blocked.
  if (settings.command() != kServe) end_at_stop_signals();
  start_heartbeat(rank_env);
  run_as_worker(settings, *rank_env, [&](const Settings& own, World& world) {
    log::silence_this_thread(!is_last(world));
    work(own, world);
  });
  return kDone;
}

Pretrained open_for_stages(const Options& options, const World& world) {
  log::enter_stage("opening the model");
  Pretrained pretrained = open_for_inference(options);
  check_layout(options, world.size(), pretrained.model.spec);
  return pretrained;
}

}  // namespace braid::cli
