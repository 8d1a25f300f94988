#include "train/resume.h"

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "checkpoint/storage/leftovers.h"
#include "checkpoint/storage/shared_memory.h"
#include "checkpoint/storage/written_files.h"
#include "launch/origin.h"
#include "model/export/export.h"
#include "train/folder_checks.h"
#include "train/reward_code.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOverwriteAdvice =
    "Choose another output_dir, or replace what is there with --overwrite-output-dir";
constexpr std::string_view kResumeAdvice =
    "That run is unfinished. To resume it, undo these changes. To start a new one, choose another output_dir";

bool names_checkpoint(const config::Options& options) {
  return options.resume != "auto" && options.resume != "never";
}

// The run may have been extended since the checkpoint was saved.
void check_same_run(const Identity& run, const checkpoint::Checkpoint& checkpoint) {
  const Identity saved = Identity::from_json(checkpoint.run());
  const std::vector<std::string> differences = run.with_length_of(saved).differences_from(saved);
  if (differences.empty()) return;
  throw InputError("the checkpoint {} is from another run:\n  {}", checkpoint.folder(), fmt::join(differences, "\n  "));
}

int64_t planned_steps(const Json& record) {
  return record.value("plan", Json::object()).value("steps", int64_t{0});
}

// Whether the job is the recorded run, with more steps.
bool extends(const Job& job, const Json& record) {
  const Identity earlier = Identity::from_json(record);
  return !job.identity.differences_from(earlier).empty() && job.total_steps() > planned_steps(record) &&
         job.identity.with_length_of(earlier).differences_from(earlier).empty();
}

// A finished run is extended only from its last step, or the steps after an earlier checkpoint would be lost.
void check_can_extend(const StartDecision& start, const Json& record, const RunFolder& folder) {
  const int64_t saved = start.checkpoint ? start.checkpoint->step() : 0;
  if (record.value("status", "") == "finished" && saved < planned_steps(record)) {
    throw InputError(
        "{0} cannot be extended, since it has no checkpoint of step {1}, which would have the optimizer state. To go "
        "on "
        "from its result with a new optimizer, use --model {0} and another output_dir",
        folder.path(), planned_steps(record));
  }
}

// A run that starts from another's checkpoint may have its own data, learning rate, schedule and batch size.
void start_branch(StartDecision& start, const Job& job, const checkpoint::Checkpoint& checkpoint) {
  const Identity saved = Identity::from_json(checkpoint.run());
  const std::vector<std::string> changes = job.identity.differences_from(saved);
  if (changes.empty()) return;
  check_same_run(job.identity.with_recipe_of(saved), checkpoint);
  start.is_on_new_batches = !job.identity.has_batches_of(saved);
  if (!start.is_on_new_batches && checkpoint.step() >= job.total_steps()) {
    throw InputError("resume: {} is from step {}, and this run ends at step {}; raise num_train_epochs or max_steps",
                     checkpoint.folder(), checkpoint.step(), job.total_steps());
  }
  log::note("Branching from {}, with its weights and optimizer state:\n  {}\n{}", checkpoint.folder(),
            fmt::join(changes, "\n  "),
            start.is_on_new_batches
                ? "The batches are new, so the steps and the schedule start again."
                : "The batches are the same, so the run continues at that step of its new schedule.");
}

// Resumes from a shared-memory snapshot, if there is one newer than `step` that every rank can read in place.
bool try_snapshot(StartDecision& start, int64_t step, const RunFolder& folder, comm::World& world) {
  const bool all_ranks_can_read = world.is_first() && world.ranks_on_own_node() == world.size();
  Json manifest = all_ranks_can_read ? checkpoint::newest_complete_snapshot(folder.path()) : Json();
  const bool is_newer = !manifest.is_null() && manifest["run"]["trainer"]["step"] > step;
  manifest = comm::broadcast(world.everyone(), is_newer ? manifest : Json());
  if (manifest.is_null()) return false;
  try {
    start.checkpoint.emplace(checkpoint::snapshot_folder(folder.path()), world.everyone(), std::move(manifest));
  } catch (const checkpoint::DamagedCheckpoint&) {
    // The caller falls back to the disk, which reports the damage and tries the save before it.
    return false;
  }
  start.source = StartDecision::snapshot;
  return true;
}

// Each node first writes its shards of the latest snapshots to disk.
std::vector<int64_t> steps_on_disk_after_rescue(const RunFolder& folder, comm::Comm& everyone) {
  checkpoint::rescue_snapshots(folder.path());
  comm::barrier(everyone);
  // Two nodes that finish at the same time may each have missed the other's last commit marker.
  if (everyone.rank() == 0 && everyone.size() > 1) checkpoint::rescue_snapshots(folder.path());
  return comm::broadcast(everyone, folder.checkpoints().steps());
}

void find_newest_intact_save(StartDecision& start, const RunFolder& folder, bool may_overwrite, comm::World& world) {
  const auto step_at = [](const std::vector<int64_t>& steps, size_t index) {
    return index < steps.size() ? steps[index] : 0;
  };
  if (try_snapshot(start, step_at(folder.checkpoints().steps(), 0), folder, world)) return;
  const std::vector<int64_t> steps = steps_on_disk_after_rescue(folder, world.everyone());
  for (size_t index = 0; index < steps.size(); ++index) {
    try {
      start.checkpoint.emplace(folder.checkpoints().path(steps[index]), world.everyone());
      return;
    } catch (const checkpoint::DamagedCheckpoint& damage) {
      log::warn("{}", damage.what());
      start.oldest_damaged = steps[index];
    }
    if (try_snapshot(start, step_at(steps, index + 1), folder, world)) return;
  }
  if (steps.empty()) return;
  start.clear_first = may_overwrite;
  if (may_overwrite) return;
  throw InputError("every checkpoint in {} is damaged. Start again with --resume never --overwrite-output-dir",
                   folder.path());
}

bool is_inside(const Path& inner, const Path& outer) {
  std::error_code ignored_for_pipes;
  const Path relative = fs::weakly_canonical(inner, ignored_for_pipes).lexically_relative(fs::weakly_canonical(outer));
  return !relative.empty() && *relative.begin() != "..";
}

// Every rank calls this.
bool has_intact_export(const RunFolder& folder, comm::World& world) {
  const std::optional<std::string> damage = world.is_first() ? damage_to_export(folder.path()) : std::nullopt;
  if (damage) log::warn("the run had finished, but its export is incomplete, and will be written again: {}", *damage);
  return !comm::on_any_rank(world.everyone(), damage.has_value());
}

// Rewards are identified by their position, since a command line may contain a secret.
// Returns the rewards, and then the tools and the environment.
std::vector<std::string> users_code(const config::Options& options) {
  std::vector<std::string> all = options.reward;
  all.insert(all.end(), options.tools.begin(), options.tools.end());
  if (!options.environment_factory.empty()) all.push_back(options.environment_factory);
  return all;
}

std::vector<std::string> changed_rewards(const Json& code, const Json& record, const config::Options& options) {
  std::vector<std::string> changes;
  const Json earlier = record.value("reward_code", Json::array());
  for (size_t index = 0; index < std::min(code.size(), earlier.size()); ++index) {
    if (code[index] == earlier[index]) continue;
    if (index >= options.reward.size()) {
      changes.push_back(fmt::format("the code of {} has changed", users_code(options)[index]));
      continue;
    }
    changes.push_back(options.reward.size() == 1 ? "the reward's code has changed"
                                                 : fmt::format("the code of reward {} has changed", index + 1));
  }
  return changes;
}

// Going back to `step` in a folder would abandon the checkpoints that follow it there.
void refuse_to_go_back(int64_t step, const RunFolder& folder, comm::World& world) {
  std::vector<Path> later;
  for (const int64_t saved : steps_on_disk_after_rescue(folder, world.everyone())) {
    if (saved > step) later.push_back(folder.checkpoints().path(saved).filename());
  }
  if (later.empty()) return;
  throw InputError(
      "resume: {} has later checkpoints, which going back to step {} would lose: {}. Choose another output_dir, or "
      "leave resume out to resume from the newest",
      folder.path(), step, fmt::join(later, ", "));
}

void refuse_to_remove_additions(const StartDecision& start, const RunFolder& folder) {
  for (const int64_t step : folder.checkpoints().steps()) {
    if (!start.clear_first && step < start.oldest_damaged) continue;
    if (const auto added = folder.checkpoints().foreign_files_in(step); !added.empty())
      throw checkpoint::foreign_files_error(folder.path(), added);
  }
}

void warn_of_late_changes(const Job& job, const Json& record) {
  // The same rows may come from another file, as they do whenever the Python API is given them in memory.
  const bool has_same_rows = record.value("eval_fingerprint", "") == job.eval_rows.fingerprint();
  for (const std::string_view name : {"save_dtype", "load_best_model_at_end", "early_stopping_patience", "eval_data",
                                      "eval_steps", "eval_limit", "eval_generation_config"}) {
    if (name == "eval_data" && has_same_rows) continue;
    if (record["options"].value(name, Json()) != job.identity.options[name])
      log::warn("{} has changed, too late to have any effect", name);
  }
}

// A run that began after this command did is not the one that the user meant to overwrite. A restart can find such a
// run if its own folder was moved away. The margin allows for times recorded in whole seconds.
bool began_after_this_command(const Json& record) {
  constexpr double kMarginSeconds = 1.1;
  if (!record.contains("starts") || record["starts"].empty()) return false;
  const double age = static_cast<double>(std::time(nullptr)) - record["starts"][0].value("time", 0.0);
  return age >= 0 && age + kMarginSeconds < launch::seconds_since_launch();
}

// Returns the record of the run that these options resume, or null if they start a new run.
Json earlier_record(const config::Options& options) {
  const Path manifest = Path(options.resume) / checkpoint::kManifestFile;
  if (names_checkpoint(options) && fs::exists(manifest)) return read_json_object(manifest).value("run", Json());
  Json record = options.resume == "never" ? Json() : RunFolder::read_record(options.output_dir);
  // A run that began at the named checkpoint may have pruned it since.
  if (names_checkpoint(options) && (record.is_null() || record.value("resumed_from", "") != options.resume)) {
    throw InputError("resume must be auto, never or a checkpoint's folder, and {} has no {}", options.resume,
                     checkpoint::kManifestFile);
  }
  return record;
}

}  // namespace

Json launchers_of(comm::World& world) {
  auto ids = comm::all_gather(world.everyone(), launch::launcher_id()).get<std::set<std::string>>();
  ids.erase("");
  return ids;
}

config::Settings adjust_for_restart(config::Settings settings, const Json& launchers, comm::World& world) {
  const Json record = world.is_first() ? RunFolder::read_record(settings.options().output_dir) : Json();
  const Json earlier = comm::broadcast(world.everyone(), record.is_null() ? Json() : record.value("launchers", Json()));
  const bool is_restart =
      std::find_first_of(launchers.begin(), launchers.end(), earlier.begin(), earlier.end()) != launchers.end();
  const bool is_requeued =
      comm::on_any_rank(world.everyone(), !record.is_null() && record.value("resumed_from", "") == "never" &&
                                              record.value("status", "") != "finished");
  const auto set = [&](const char* name, const char* value) {
    settings.set(config::find_option(name, config::kTrain, name), {value}, "the restart");
  };
  if ((is_restart || is_requeued) && settings.options().resume == "never") set("resume", "auto");
  const bool is_newer = comm::on_any_rank(world.everyone(), began_after_this_command(record));
  if ((is_restart || is_newer) && settings.options().overwrite_output_dir) set("overwrite_output_dir", "false");
  return settings;
}

FirstStart first_start(const config::Options& options, comm::World& world) {
  const std::time_t now = comm::broadcast(world.everyone(), std::time(nullptr));
  const Json record = earlier_record(options);
  if (!Identity::is_in(record)) return {now};
  return {record.value("started", now), Identity::from_json(record)};
}

void check_folder_is_ours(const config::Options& options) {
  const Path folder = options.output_dir;
  for (const auto& inputs : {options.data, options.eval_data, {options.chat_template}}) {
    for (const std::string& input : inputs) {
      if (input.starts_with(data::kHubPrefix)) continue;
      if (fs::is_directory(data::without_split(input)) && is_inside(folder, data::without_split(input)))
        throw InputError("output_dir is inside {}, so what the run writes would become its data; choose another",
                         input);
    }
  }
  const std::vector<Path> run_files = RunFolder::run_files(folder);
  if (run_files.empty() || options.overwrite_output_dir || !RunFolder::read_record(folder).is_null()) return;
  throw InputError("{} already holds {}, and no record of a Braid run. {}", folder, run_files[0].filename(),
                   kOverwriteAdvice);
}

void check_folder_has_no_run(const model::ModelSource& source, const Path& folder) {
  model::check_output_folder(source, folder);
  if (!RunFolder::read_record(folder).is_null())
    throw InputError("{} holds a training run; choose another output_dir", folder);
}

void check_export_folder(const model::ModelSource& source, const config::Options& options) {
  const Path folder = options.output_dir;
  check_folder_has_no_run(source, folder);
  check_nothing_is_in_the_way(source, folder);
  if (const auto files = model::model_files_in(folder); !files.empty() && !options.overwrite_output_dir) {
    throw InputError("{} already holds {}. Choose another output_dir, or replace it with --overwrite-output-dir",
                     folder, files[0].filename());
  }
}

void carry_over_upgrade(Job& job, const checkpoint::Checkpoint& checkpoint) {
  // An extended run, or a branch, has the length that its own options give it.
  if (!job.identity.differences_from(Identity::from_json(checkpoint.run())).empty()) return;
  const int64_t steps = checkpoint.run().value("plan", Json::object()).value("steps", job.total_steps());
  if (steps != job.total_steps()) job.options.max_steps = steps;
  const std::vector<std::string> upgrades = job.identity.upgrades_from(Identity::from_json(checkpoint.run()));
  if (upgrades.empty()) return;
  log::note(
      "An earlier release began this run, and its data is now read differently:\n  {}\n"
      "It continues with the new rows, and keeps its weights, its optimizer state and its schedule of {}.",
      fmt::join(upgrades, "\n  "), log::counted(steps, "step"));
}

StartDecision decide_start(const Job& job, const RunFolder& folder, comm::World& world) {
  const config::Options& options = job.options;
  const Json record = RunFolder::read_record(folder.path());
  std::vector<std::string> differences;
  const bool is_extended = !record.is_null() && !options.overwrite_output_dir && extends(job, record);
  if (!record.is_null() && !is_extended) differences = job.identity.differences_from(Identity::from_json(record));
  if (!record.is_null() && options.resume == "never") differences.emplace_back("resume is never");
  const bool has_finished = !record.is_null() && !is_extended && record.value("status", "") == "finished";
  if (has_finished && differences.empty()) {
    // A finished run has nothing to resume, and its data files may have been edited since.
    const std::vector<std::string> upgrades = job.identity.upgrades_from(Identity::from_json(record));
    if (options.overwrite_output_dir) {
      differences = upgrades;
    } else if (!upgrades.empty()) {
      log::warn("an earlier release trained this run, and {}. To train on these, choose another output_dir",
                fmt::join(upgrades, "; "));
    }
  }
  const Json reward_code =
      comm::broadcast(world.everyone(), world.is_first() ? hash_reward_code(users_code(options)) : Json());
  if (!record.is_null() && differences.empty()) {
    // An unfinished run resumes with changed reward code, since fixing the reward is how to recover from its failure.
    for (const std::string& change : changed_rewards(reward_code, record, options)) {
      if (has_finished && job.task().trains_on_rewards) {
        differences.push_back(change);
      } else {
        log::warn("{}{}", change, has_finished ? ", too late to have any effect" : ", and counts from the next step");
      }
    }
  }
  if (!differences.empty() && !options.overwrite_output_dir) {
    const bool can_resume = !has_finished && options.resume != "never";
    throw InputError("{} holds another run:\n  {}\n{}", folder.path(), fmt::join(differences, "\n  "),
                     can_resume ? kResumeAdvice : kOverwriteAdvice);
  }

  StartDecision start{.clear_first = record.is_null() || !differences.empty()};
  start.reward_code = reward_code;
  // A named checkpoint applies only to the command's first start. Rerunning the command resumes from the newest save.
  const bool begun =
      !start.clear_first && (!names_checkpoint(options) || record.value("resumed_from", "") == options.resume);
  start.finished = begun && has_finished && has_intact_export(folder, world);
  if (start.finished) {
    warn_of_late_changes(job, record);
    return start;
  }
  if (begun) find_newest_intact_save(start, folder, options.overwrite_output_dir, world);
  if (start.checkpoint) {
    check_same_run(job.identity, *start.checkpoint);
  } else if (names_checkpoint(options)) {
    start.source = StartDecision::named_checkpoint;
    start_branch(start, job, start.checkpoint.emplace(options.resume, world.everyone()));
  }
  if (is_extended) {
    if (begun) check_can_extend(start, record, folder);
    log::note("Extending the run from {} steps to {}.", planned_steps(record), job.total_steps());
  }
  if (start.checkpoint && start.clear_first)
    refuse_to_replace(start.checkpoint->folder(), RunFolder::run_files(folder.path()));
  if (start.checkpoint && !start.clear_first && !begun) refuse_to_go_back(start.checkpoint->step(), folder, world);
  refuse_to_remove_additions(start, folder);
  return start;
}

}  // namespace braid::train
