#include "cli/stages.h"

#include "base/error.h"
#include "base/log.h"
#include "engine/engine.h"
#include "launch/from_options.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"
#include "model/source/from_options.h"
#include "train/resolve.h"

namespace braid::cli {

ExitStatus run_in_stages(const config::Settings& settings, const RankWork& work) {
  const int stages = settings.options().pipeline_stages.value_or(1);
  if (stages == 1) {
    comm::World single_rank;
    work(settings, single_rank);
    return kDone;
  }
  const std::optional<launch::RankEnv> rank_env = launch::read_rank_env(launch::launch_config(settings.options()));
  if (rank_env && rank_env->world_size != stages)
    throw InputError("pipeline_stages is {}, and the launcher started {} ranks", stages, rank_env->world_size);
  config::Options on_this_node = settings.options();
  on_this_node.ranks = stages;
  plan_node(on_this_node, rank_env);
  if (!rank_env) return run_as_launcher(settings, stages);

  // The launcher started this worker with the stop signals blocked.
  if (settings.command() != config::kServe) launch::restore_default_stop_signals();
  launch::start_heartbeat(rank_env);
  run_as_worker(settings, *rank_env, [&](const config::Settings& worker_settings, comm::World& world) {
    log::silence_this_thread(!is_last(world));
    work(worker_settings, world);
  });
  return kDone;
}

model::Pretrained open_for_stages(const config::Options& options, const comm::World& world) {
  log::enter_stage("opening the model");
  model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  train::check_layout(options, world.size(), pretrained.model.spec);
  return pretrained;
}

}  // namespace braid::cli
