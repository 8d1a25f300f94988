// When the Trainer saves, and how it resumes.

#include <chrono>

#include "backend/comm/messages.h"
#include "base/log.h"
#include "base/memory.h"
#include "launch/heartbeat.h"
#include "train/trainer.h"

namespace braid::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TrainerState, step, skipped_in_a_row, without_signal_in_a_row,
                                                best_step, best_loss, evaluations_since_best, evaluation_due,
                                                eval_fingerprint)

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr config::Duration kDefaultSaveInterval{600};

}  // namespace

void Trainer::claim_folder() {
  if (!claim_folder_) return;
  const std::function<void()> callback = std::exchange(claim_folder_, nullptr);
  callback();
}

void Trainer::save_if_due(double step_seconds, bool stopping) {
  const bool saves = !options_.save_steps.is_never();
  const bool due = is_due(options_.save_steps) || (saves && done()) || kept_step() == state_.step || stopping;
  if (due) {
    save(Save::checkpoint);
  } else if (!done() && is_overdue(step_seconds)) {
    save(Save::overdue);
  } else if (!done() && is_due({options_.snapshot_steps.value_or(0)})) {
    save(Save::snapshot);
  }
}

// Whether one more step would leave more than save_interval of work unsaved, and the disk has room to prevent that.
bool Trainer::is_overdue(double step_seconds) {
  if (options_.save_steps.is_never() && !options_.save_interval) return false;
  const double unsaved_seconds = std::chrono::duration<double>(Clock::now() - unsaved_since_).count();
  if (!comm::on_any_rank(
          everyone_, unsaved_seconds + step_seconds > options_.save_interval.value_or(kDefaultSaveInterval).seconds))
    return false;
  // The plan has not counted this checkpoint, so it must leave room for the one that replaces it.
  const double bytes = comm::sum_over_ranks(everyone_, {static_cast<double>(saver_.shard_bytes())})[0];
  const double needed = has_overdue_checkpoint_ ? bytes : 2 * bytes;
  if (!comm::on_any_rank(everyone_, static_cast<double>(fs::space(folder_.stable_path()).available) < needed))
    return true;
  log::warn("step {} is not saved, since save_interval needs {} free in {}", state_.step, log::bytes(needed),
            folder_.path());
  unsaved_since_ = Clock::now();
  return false;
}

void Trainer::save(Save kind) {
  claim_folder();
  log::enter_stage(fmt::format("saving step {}", state_.step));
  const launch::StepDeadline deadline(timeouts_.for_save());
  Json run;
  if (engine_.world.is_first()) {
    run = job_.identity.to_json();
    run.update({{"started", job_.started}, {"plan", plan_.record}, {"stop_ids", job_.stop_ids()}, {"trainer", state_}});
    run["trainer"].update(session_.optimizer_state.to_json());
    run["prompt_defaults"] = job_.prompt_defaults.to_json();
    if (const auto& adapter = engine_.pretrained.tuning.adapter) run["adapter_config"] = adapter->fields();
    if (Json unfinished = task_->unfinished_work(state_.step); !unfinished.is_null())
      run["rollout"] = std::move(unfinished);
  }
  // All ranks use rank 0's metrics line, since their step times differ.
  saver_.save({.step = state_.step,
               .due_on_disk = kind == Save::checkpoint,
               .kept_step = kept_step(),
               .metrics_line = comm::broadcast(everyone_, folder_.last_step_line()),
               .run = std::move(run),
               .is_overdue = kind == Save::overdue});
  // With no shared memory, a snapshot is on disk too.
  if (kind == Save::snapshot && saver_.has_slots()) return;
  step_on_disk_ = state_.step;
  unsaved_since_ = Clock::now();
  has_overdue_checkpoint_ = kind != Save::checkpoint;
}

// Called between two steps, after every rank has caught the same exception.
void Trainer::save_unless_saved() {
  log::status("");
  if (step_on_disk_ < state_.step) save(Save::checkpoint);
  finish_saving();
}

void Trainer::save_trained_state() {
  // With load_best_model_at_end, the weights came from a checkpoint and so are already saved.
  if (step_on_disk_ == state_.step || kept_step() > 0) return;
  const int64_t limit = (engine_.context.device().is_cpu() ? options_.memory_limit : options_.host_memory_limit).bytes;
  const int64_t with_slot = peak_resident_bytes() + saver_.shard_bytes();
  if (!comm::on_any_rank(everyone_, limit > 0 && with_slot > limit)) saver_.ensure_slot();
  save(Save::checkpoint);
  // No rank may report the disk's failure, and so end the others, before all have their snapshots.
  saver_.wait_for_copy_alone();
  comm::barrier(everyone_);
  finish_saving();
  saver_.release();
}

void Trainer::finish_saving() {
  const launch::StepDeadline deadline(timeouts_.for_save());
  saver_.finish();
}

void Trainer::restore(const checkpoint::Checkpoint& checkpoint) {
  state_ = checkpoint.run().at("trainer");
  first_step_ = step_on_disk_ = state_.step;
  // A saved rollout refers to its prompts by row index, so it is valid only for the same data.
  if (checkpoint.run().at("data_fingerprint") == job_.identity.data)
    task_->resume(checkpoint.run().value("rollout", Json()));
  log::note("Resuming after step {}, from {}.", state_.step, checkpoint.folder());
  session_.load(checkpoint);
}

void Trainer::take_over_history(const Path& named_checkpoint) {
  const Path siblings =
      named_checkpoint.empty() || !engine_.world.is_first() ? Path() : fs::canonical(named_checkpoint).parent_path();
  folder_.open_logs(first_step_, state_.evaluation_due || first_step_ == 0,
                    siblings.empty() ? folder_.stable_path() : siblings.parent_path());
  if (!reference_.is_null()) folder_.write_reference(std::exchange(reference_, nullptr));
  const Path best = checkpoint::CheckpointFolders(folder_.stable_path()).path(state_.best_step);
  const bool needs_best = kept_step() > 0;
  if (!siblings.empty() && needs_best && !fs::exists(best) && fs::exists(siblings / best.filename())) {
    const StagedFolder staged(partial_path(best));
    fs::copy(siblings / best.filename(), staged.path());
    commit_rename(staged.path(), best);
  }
  // No rank holds the old snapshots open any more, so their memory is free for the new.
  comm::barrier(everyone_);
  if (first_step_ >= total_steps_ && options_.save_steps.is_never() && !options_.load_best_model_at_end) {
    saver_.start_without_saves();
  } else {
    saver_.start(plan_.snapshot_slots, kept_step());
  }
  // The best step may be among the snapshots that the saver is writing to disk.
  if (needs_best && !fs::exists(best)) saver_.wait_until_started();
  const bool has_best = comm::broadcast(everyone_, fs::exists(best));
  const bool same_rows = state_.eval_fingerprint == job_.eval_rows.fingerprint();
  state_.eval_fingerprint = job_.eval_rows.fingerprint();
  if (state_.best_step > 0 && (!same_rows || (needs_best && !has_best))) {
    log::warn("{}, so the search for the best step starts again",
              same_rows ? "the best step's checkpoint is gone" : "the evaluation rows have changed");
    state_.best_step = state_.evaluations_since_best = 0;
  }
}

void Trainer::load_best() {
  const config::Metric metric = job_.task().metric;
  log::note("The best evaluation {} was {:.4f}, after step {}; those weights are the result.", metric.name,
            metric.is_maximised ? -state_.best_loss : state_.best_loss, state_.best_step);
  if (state_.best_step != state_.step)
    checkpoint::Checkpoint(checkpoint::CheckpointFolders(folder_.stable_path()).path(state_.best_step), everyone_)
        .restore(engine_.store);
}

}  // namespace braid::train
