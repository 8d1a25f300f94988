#include "train/train.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "checkpoint/storage/leftovers.h"
#include "checkpoint/storage/points.h"
#include "engine/from_options.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"
#include "launch/watchdog.h"
#include "model/export/export.h"
#include "model/export/lockstep_write.h"
#include "plan/report.h"
#include "train/agreement.h"
#include "train/clients/trackers.h"
#include "train/clients/upload.h"
#include "train/folder_checks.h"
#include "train/from_options.h"
#include "train/planning.h"
#include "train/reserve.h"
#include "train/resume.h"
#include "train/trainer.h"
#include "train/untrained_tokens.h"

namespace braid::train {
namespace {

void show_settings(const config::Settings& settings, const Job& job, const Json& plan, std::string layout) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : job.identity.options.items()) {
    const auto source = settings.sources().find(name);
    if (source != settings.sources().end()) {
      lines.push_back(fmt::format("{} = {} ({})", name, excerpt(value), source->second));
    } else if (value != config::option_value(config::Options{}, config::find_option(name, config::kTrain, name))) {
      lines.push_back(fmt::format("{} = {} (default)", name, excerpt(value)));
    }
  }
  log::note("Settings:\n  {}", fmt::join(lines, "\n  "));
  if (!layout.empty()) layout += ", each ";
  log::note("Training {} of {} parameters for {} in {}: {}on {} with {}, {} tokens at a time.",
            to_line(plan["trained_parameters"]), to_line(plan["parameters"]), log::counted(plan["steps"], "step"),
            plan["precision"].get<std::string>(), layout, plan["device"].get<std::string>(),
            log::counted(plan["threads"], "thread"), to_line(plan["micro_batch_tokens"]));
}

// Returns the plan as run.json and checkpoints record it.
Json full_record(Json reserved, const Json& planned, int64_t total_steps) {
  reserved.update(planned);
  reserved["steps"] = total_steps;
  return reserved;
}

void warn_about_adapter(const Job& job, const engine::Engine& engine) {
  if (!engine.pretrained.tuning.adapter || !engine.world.is_first()) return;
  if (job.options.init == "random") log::warn("the base is not saved, so only Braid can load this adapter");
}

// Returns the timeout in seconds for loading, restoring, a reference pass or the export, or 0 for none. It allows for
// every rank moving the whole state over one slow disk.
double timeout_outside_steps(const PreparedJob& prepared, const config::Options& options, const JobPlan& plan,
                             int ranks) {
  constexpr double kMinSeconds = 1800;
  constexpr double kSlowestDisk = 10e6;
  const double asked = options.step_timeout ? options.step_timeout->seconds : kMinSeconds;
  if (asked == 0) return 0;
  double bytes = 0;
  const auto count = [&](const ModelSpec& model) {
    for (const GroupSpec& group : model.groups) bytes += (group.trainable ? 16.0 : 4.0) * group.elements;
  };
  count(prepared.pretrained.model.spec);
  if (prepared.teacher) count(prepared.teacher->model.spec);
  return std::max(asked, kMinSeconds) + 100 * plan.step_seconds + bytes * ranks / kSlowestDisk;
}

void export_result(const engine::Engine& engine, const model::ExportRequest& request, const RunFolder& folder,
                   Trainer& trainer) {
  log::enter_stage("exporting");
  try {
    model::export_trained(engine, request);
  } catch (const model::WriteFailed& failure) {
    try {
      trainer.save_trained_state();
      log::note("The export has failed, but the run is saved. The same command tries the export again.");
    } catch (const std::exception& second) {
      log::warn("the export has failed, and so has a checkpoint: {}", folder.with_given_name(second.what()));
    }
    log::enter_stage("exporting");
    if (!engine.world.is_first()) throw PeerLost("{}", failure.what());
    throw;
  }
  std::error_code path_is_gone;
  const bool has_moved = !std::filesystem::equivalent(folder.stable_path(), folder.path(), path_is_gone);
  log::note("Wrote the {} to {}.", engine.pretrained.tuning.adapter ? "adapter" : "model",
            has_moved ? std::filesystem::weakly_canonical(folder.stable_path()) : folder.path());
}

Json pids_on_first_node(comm::World& world) {
  Json pids = Json::array();
  for (const Json& worker : comm::gather(world.everyone(), Json::array({world.node(), getpid()}))) {
    if (worker[0] == world.node()) pids.push_back(worker[1]);
  }
  return pids;
}

// Returns the run's list of starts, with this one appended.
Json starts_of_run(const Json& earlier_record, int64_t step, int ranks) {
  Json starts = earlier_record.contains("starts") ? earlier_record["starts"] : Json::array();
  starts.push_back({{"time", std::time(nullptr)}, {"step", step}, {"ranks", ranks}});
  return starts;
}

// Sends the trackers whatever they lack of a run that had already finished. That may be all of it.
void report_finished_run(Trackers& trackers, const RunFolder& folder) {
  const Json earlier = RunFolder::read_record(folder.path());
  Json record = earlier;
  trackers.identify(record, earlier);
  if (record != earlier) folder.write_record(record);
  trackers.start(folder.stable_path(), record);
  trackers.end("finished", std::numeric_limits<int64_t>::max());
}

// The other ranks have nothing left to do, and wait for rank 0 with no time limit.
Outcome push_if_asked(const config::Options& options, const RunFolder& folder, comm::World& world) {
  if (!options.push_to_hub || !world.is_first()) return Outcome::finished;
  const bool is_done =
      push_result(std::filesystem::canonical(folder.stable_path()), HubRepository::of(options, folder.path()));
  return is_done ? Outcome::finished : Outcome::stopped_and_saved;
}

// Writes the run's status to run.json. It is thread-safe, since the watchdog's thread may write too.
class RunStatus {
 public:
  RunStatus(const RunFolder& folder, Json record) : folder_(folder), record_(std::move(record)) {}

  void write(std::string_view status, const Json& more = Json::object()) {
    const std::scoped_lock lock(mutex_);
    // Until this run has begun, the existing record may belong to another run.
    if (status != "running" && !record_.contains("status")) return;
    record_.update({{"status", status}, {"pids", Json::array()}});
    record_.update(more);
    folder_.write_record(record_);
    if (status != "running") folder_.write_report();
  }

  Json record() {
    const std::scoped_lock lock(mutex_);
    return record_;
  }

  // Never throws, so that the original error is the one reported. Writes only once, or the process might exit during a
  // second write.
  void write_failed() {
    try {
      std::call_once(failed_, [&] { write("failed"); });
    } catch (const std::exception& second) {
      log::warn("{}", folder_.with_given_name(second.what()));
    }
  }

 private:
  const RunFolder& folder_;
  Json record_;
  std::mutex mutex_;
  std::once_flag failed_;
};

}  // namespace

Outcome train(const config::Settings& asked, comm::World& world, const std::optional<plan::Machine>& described) {
  log::enter_stage("reading output_dir");
  const Json launchers = launchers_of(world);
  const config::Settings settings = adjust_for_restart(asked, launchers, world);
  const config::Options& given = settings.options();
  const FirstStart first = first_start(given, world);
  PreparedJob prepared = prepare_job(settings, first, world.everyone());
  const Job& job = prepared.job;
  log::enter_stage("reading output_dir");
  // Checked before the lock file is created, so that an error leaves nothing in a folder that holds no run.
  if (RunFolder::read_record(given.output_dir).is_null()) check_nothing_is_in_the_way(prepared);
  check_folder_is_ours(given);
  RunFolder folder(given.output_dir, world);
  if (world.is_first() && given.trace.on) check_trace_file(trace_path(given, given.output_dir), given.output_dir);
  StartDecision start = decide_start(job, folder, world);
  if (start.checkpoint) carry_over_upgrade(prepared.job, *start.checkpoint);
  check_ranks_agree(job, start.checkpoint ? start.checkpoint->step() : 0, world);
  Trackers trackers = world.is_first() ? Trackers(given) : Trackers();
  if (start.finished) {
    checkpoint::discard_snapshots(folder.path());
    // The process may have been killed between writing the record and the report.
    folder.write_report();
    log::note("This run has already finished; its result is in {}.", folder.path());
    if (world.is_first()) report_finished_run(trackers, folder);
    return push_if_asked(given, folder, world);
  }

  check_nothing_is_in_the_way(prepared);
  if (given.push_to_hub && world.is_first()) prepare_upload(HubRepository::of(given, folder.path()));

  train_untrained_tokens(prepared.pretrained, job.taught_tokens, start.checkpoint ? start.checkpoint->run() : Json());
  log::enter_stage("planning");
  JobPlan plan = plan_job(prepared, world, described, start.checkpoint ? start.checkpoint->run() : Json());
  const launch::StepDeadline deadline(timeout_outside_steps(prepared, given, plan, world.size()),
                                      launch::StepDeadline::kEachPass);
  model::check_save_dtype(prepared.pretrained, job.options.save_dtype);
  log::enter_stage("loading the weights");
  engine::SessionConfig session_config{engine::engine_config(job.options), optimizer_config(job.options)};
  session_config.engine.layout = plan.layout;
  engine::Session session(std::move(prepared.pretrained), session_config, world, job.step_rows(),
                          std::move(prepared.teacher));
  const engine::Engine& engine = session.engine();
  plan.record = full_record(prepare_session(session, job, plan), plan.record, job.total_steps());
  Trainer trainer(job, session, folder, plan);
  if (start.checkpoint && start.is_on_new_batches) session.load(*start.checkpoint);
  if (start.checkpoint && !start.is_on_new_batches) trainer.restore(*start.checkpoint);
  Json record = job.identity.to_json();
  if (!job.tokens_cut.empty()) record["tokens_cut"] = job.tokens_cut;
  if (engine.pretrained.config.tower) record["has_images"] = true;
  if (job.eval_rows.size() > 0) record["eval_fingerprint"] = job.eval_rows.fingerprint();
  record.update({{"sources", settings.sources()},
                 {"plan", plan.record},
                 {"started", job.started},
                 {"resumed_from", asked.options().resume},
                 {"reward_code", start.reward_code},
                 {"launchers", launchers}});
  if (world.is_first()) {
    const Json earlier = start.clear_first ? Json() : RunFolder::read_record(folder.path());
    record["starts"] = starts_of_run(earlier, trainer.step(), world.size());
    trackers.identify(record, earlier);
  }
  show_settings(settings, job, plan.record, plan::describe_ranks(engine.strategy));
  log::line(plan.summary);
  warn_about_adapter(job, engine);

  const model::ExportType export_type = model::export_type(job.options.save_dtype, engine.strategy.precision);
  model::ExportRequest request = model::export_request(engine.pretrained, folder.stable_path(), export_type);
  request.stop_ids = job.stop_ids();
  request.chat_templates = model::exported_templates(engine.pretrained.source, job.prompt_defaults);
  request.card = model::ModelCard::of_run(engine.pretrained.source.base_name, record);

  // Every check has now passed on every rank. Only from here on may the folder change.
  const bool replaces =
      comm::on_any_rank(world.everyone(), start.clear_first && !RunFolder::run_files(folder.path()).empty());
  launch::defer_stop_signals();
  const Json pids = pids_on_first_node(world);
  const int64_t last_step_kept = std::min(trainer.step(), start.oldest_damaged - 1);
  RunStatus status(folder, std::move(record));
  const launch::FailureCallback last_words([&] {
    status.write_failed();
    // The watchdog's thread cannot tell whether the newest step is complete.
    trackers.end("failed", /*last_step=*/0);
  });
  const std::function<void()> claim_folder = [&] {
    log::enter_stage("preparing output_dir");
    if (start.source != StartDecision::snapshot) checkpoint::discard_snapshots(folder.path());
    comm::barrier(world.everyone());
    if (start.clear_first) folder.clear();
    folder.remove_checkpoints_after(last_step_kept);
    status.write("running", {{"pids", pids}});
    trainer.take_over_history(start.source == StartDecision::named_checkpoint && !start.is_on_new_batches ? given.resume
                                                                                                          : "");
    trackers.start(folder.stable_path(), status.record());
  };
  bool done = false;
  try {
    start.checkpoint.reset();
    // The run being replaced stays on disk until this one has completed a step.
    if (!replaces) claim_folder();
    done = trainer.run(replaces ? claim_folder : nullptr);
    if (done) export_result(engine, request, folder, trainer);
    checkpoint::fault_point("ended");
    status.write(done ? "finished" : "stopped", {{"saving", trainer.saver().stats()}});
    // Until rank 0 has written the final status, the snapshots may be the run's only saved state.
    comm::barrier(world.everyone());
    if (!trainer.has_unclaimed_folder()) trainer.saver().release();
  } catch (const PeerLost&) {
    status.write_failed();
    throw;
  } catch (const std::exception& error) {
    status.write_failed();
    trackers.end("failed", trainer.last_logged_step());
    throw RunError("{}", folder.with_given_name(error.what()));
  }
  const launch::StepDeadline no_deadline(0);
  trackers.end(done ? "finished" : "stopped", trainer.last_logged_step());
  return done ? push_if_asked(given, folder, world) : Outcome::stopped_and_saved;
}

}  // namespace braid::train
