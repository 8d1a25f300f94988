#include "train/train.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "checkpoint/storage/leftovers.h"
#include "checkpoint/storage/points.h"
#include "launch/heartbeat.h"
#include "launch/stop_signal.h"
#include "launch/watchdog.h"
#include "model/export/export.h"
#include "model/export/lockstep_write.h"
#include "plan/report.h"
#include "train/agreement.h"
#include "train/folder_checks.h"
#include "train/planning.h"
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

void warn_about_adapter(const Job& job, const engine::Engine& engine) {
  if (!engine.pretrained.tuning.adapter || !engine.world.is_first()) return;
  if (job.options.init == "random") log::warn("the base is not saved, so only Braid can load this adapter");
}

// For loading, restoring, a pass of the reference, and the export. Every rank may move the whole state over one slow
// disk.
double allowance_outside_steps(const ModelSpec& model, const config::Options& options, const JobPlan& plan, int ranks) {
  constexpr double kLeastSeconds = 1800;
  constexpr double kSlowestDisk = 10e6;
  const double asked = options.step_timeout ? options.step_timeout->seconds : kLeastSeconds;
  if (asked == 0) return 0;
  double bytes = 0;
  for (const GroupSpec& group : model.groups) bytes += (group.trainable ? 16.0 : 4.0) * group.elements;
  return std::max(asked, kLeastSeconds) + 100 * plan.record.at("predicted").at("step_seconds").get<double>() +
         bytes * ranks / kSlowestDisk;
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
  std::error_code name_is_gone;
  const bool has_moved = !std::filesystem::equivalent(folder.held(), folder.path(), name_is_gone);
  log::note("Wrote the {} to {}.", engine.pretrained.tuning.adapter ? "adapter" : "model",
            has_moved ? std::filesystem::weakly_canonical(folder.held()) : folder.path());
}

Json pids_on_first_node(comm::World& world) {
  Json pids = Json::array();
  for (const Json& worker : comm::gather(world.everyone(), Json::array({world.node(), getpid()}))) {
    if (worker[0] == world.node()) pids.push_back(worker[1]);
  }
  return pids;
}

// With this one.
Json starts_of_run(const Json& earlier_record, int64_t step, int ranks) {
  Json starts = earlier_record.contains("starts") ? earlier_record["starts"] : Json::array();
  starts.push_back({{"time", std::time(nullptr)}, {"step", step}, {"ranks", ranks}});
  return starts;
}

// run.json, which the watchdog's thread may write too.
class RunStatus {
 public:
  RunStatus(const RunFolder& folder, Json record) : folder_(folder), record_(std::move(record)) {}

  void write(std::string_view status, const Json& more = Json::object()) {
    const std::scoped_lock lock(mutex_);
    // Until this run has begun, the record that is there may be another run's.
    if (status != "running" && !record_.contains("status")) return;
    record_.update({{"status", status}, {"pids", Json::array()}});
    record_.update(more);
    folder_.write_record(record_);
    if (status != "running") folder_.write_report();
  }

  // Throws nothing: the first error is the one to show. Only once, or the process might end amid a second write.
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
  const config::Settings settings = as_restart_needs(asked, launchers, world);
  const config::Options& given = settings.options();
  const FirstStart first = first_start(given, world);
  PreparedJob prepared = prepare_job(settings, first, world.everyone());
  const Job& job = prepared.job;
  log::enter_stage("reading output_dir");
  // Before the lock is made, so that a refusal leaves nothing in a folder that holds no run.
  if (RunFolder::read_record(given.output_dir).is_null()) check_nothing_is_in_the_way(prepared);
  check_folder_is_ours(given);
  RunFolder folder(given.output_dir, world);
  if (world.is_first()) check_trace_file(given);
  Start start = decide_start(job, folder, world);
  if (start.checkpoint) carry_over_upgrade(prepared.job, *start.checkpoint);
  check_ranks_agree(job, start.checkpoint ? start.checkpoint->step() : 0, world);
  if (start.finished) {
    checkpoint::discard_snapshots(folder.path());
    // A kill may have come between the record and the report.
    folder.write_report();
    log::note("This run has already finished; its result is in {}.", folder.path());
    return Outcome::finished;
  }

  check_nothing_is_in_the_way(prepared);

  train_untrained_tokens(prepared.pretrained, job.taught_tokens, start.checkpoint ? start.checkpoint->run() : Json());
  log::enter_stage("planning");
  const JobPlan plan = plan_job(prepared, world, described, start.checkpoint ? start.checkpoint->run() : Json());
  const launch::StepDeadline deadline(
      allowance_outside_steps(prepared.pretrained.model.spec, given, plan, world.size()),
      launch::StepDeadline::kEachPass);
  log::enter_stage("loading the weights");
  engine::Engine engine(std::move(prepared.pretrained), plan.options, world, job.step_rows());
  Trainer trainer(job, engine, folder, plan.record);
  if (start.checkpoint) trainer.restore(*start.checkpoint);
  Json record = job.identity.to_json();
  if (!job.tokens_cut.empty()) record["tokens_cut"] = job.tokens_cut;
  record.update({{"sources", settings.sources()},
                 {"plan", trainer.plan()},
                 {"started", job.started},
                 {"resumed_from", asked.options().resume},
                 {"reward_code", start.reward_code},
                 {"launchers", launchers}});
  if (world.is_first())
    record["starts"] =
        starts_of_run(start.clear_first ? Json() : RunFolder::read_record(folder.path()), trainer.step(), world.size());
  show_settings(settings, job, trainer.plan(), plan::describe_ranks(engine.strategy));
  log::line(plan.summary);
  warn_about_adapter(job, engine);

  model::ExportRequest request =
      model::export_request(engine.pretrained.source, job.options, engine.strategy.precision);
  request.folder = folder.held();
  request.stop_ids = job.stop_ids();
  request.chat_templates = model::exported_templates(engine.pretrained.source, job.prompt_defaults);
  request.card = model::ModelCard::of_run(engine.pretrained.source.base_name, record);

  // All that can be refused has been, on every rank. Only now may the folder change.
  const bool replaces =
      comm::on_any_rank(world.everyone(), start.clear_first && !RunFolder::occupants(folder.path()).empty());
  launch::defer_stop_signals();
  const Json pids = pids_on_first_node(world);
  const int64_t last_step_kept = std::min(trainer.step(), start.oldest_damaged - 1);
  RunStatus status(folder, std::move(record));
  const launch::LastWords last_words([&] { status.write_failed(); });
  const std::function<void()> take_folder = [&] {
    log::enter_stage("preparing output_dir");
    if (start.source != Start::snapshot) checkpoint::discard_snapshots(folder.path());
    comm::barrier(world.everyone());
    if (start.clear_first) folder.clear();
    folder.remove_checkpoints_after(last_step_kept);
    status.write("running", {{"pids", pids}});
    trainer.take_over_history(start.source == Start::named_checkpoint ? given.resume : "");
  };
  try {
    start.checkpoint.reset();
    // What is there stays until this run has shown that it can take a step.
    if (!replaces) take_folder();
    const bool done = trainer.run(replaces ? take_folder : nullptr);
    if (done) export_result(engine, request, folder, trainer);
    checkpoint::reach_point("ended");
    status.write(done ? "finished" : "stopped", {{"saving", trainer.saver().figures()}});
    // Until rank 0 has said so, the snapshots may be all that there is of the run.
    comm::barrier(world.everyone());
    if (!trainer.is_yet_to_take_folder()) trainer.saver().release();
    return done ? Outcome::finished : Outcome::stopped_and_saved;
  } catch (const PeerLost&) {
    status.write_failed();
    throw;
  } catch (const std::exception& error) {
    status.write_failed();
    throw RunError("{}", folder.with_given_name(error.what()));
  }
}

}  // namespace braid::train
