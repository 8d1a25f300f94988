#include "train/trainer.h"

#include <chrono>
#include <cmath>

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "backend/device/device.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/storage/points.h"
#include "data/packing/packing.h"
#include "launch/heartbeat.h"
#include "launch/origin.h"
#include "launch/stop_signal.h"
#include "train/balancing.h"
#include "train/learning_rate.h"
#include "train/reserve.h"

namespace braid::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, value, steps_without_overflow)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TrainerState, step, updates, skipped_in_a_row, without_signal_in_a_row,
                                                best_step, best_loss, evaluations_since_best, evaluation_due,
                                                eval_fingerprint, loss_scale)

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int64_t kMaxSkipsInARow = 5;
constexpr config::Duration kDefaultSaveInterval{600};

// The task checks that the cached log-probs match its rows, and this checks that they match the starting weights.
Json score_reference(Task& task, const Job& job, const RunFolder& folder, comm::Comm& everyone) {
  const std::string weights =
      Hash()
          .add(to_line({job.identity.model, job.identity.weight_files, job.options.quantize, job.options.seed}))
          .hex();
  const Json cached = comm::broadcast(everyone, folder.read_reference());
  Json scores = task.score_reference(cached.contains("weights") && cached["weights"] == weights ? cached : Json());
  if (!scores.is_null()) scores["weights"] = weights;
  return scores;
}

}  // namespace

Trainer::Trainer(const Job& job, engine::Engine& engine, RunFolder& folder, const Json& planned)
    : job_(job),
      options_(job.options),
      engine_(engine),
      everyone_(engine.world.everyone()),
      folder_(folder),
      task_(make_task(job, engine)),
      total_steps_(job.total_steps()),
      trace_(options_, folder.stable_path(), engine.world, engine.context.device()),
      plan_(prepare_engine(engine, job)),
      state_{.eval_fingerprint = job.eval_rows.fingerprint()},
      saver_(engine.store, engine.world, engine.context.device(), folder, options_.save_total_limit) {
  if (options_.warmup_steps >= total_steps_) log::warn("the run's {} steps end before its warm-up does", total_steps_);
  plan_.update(planned);
  plan_["steps"] = total_steps_;
  log::enter_stage("scoring the reference");
  reference_ = score_reference(*task_, job, folder, everyone_);
}

bool Trainer::run(std::function<void()> claim_folder_callback) {
  claim_folder_ = std::move(claim_folder_callback);
  unsaved_since_ = Clock::now();
  try {
    return run_loop();
  } catch (const Interrupted&) {
    save_unless_saved();
    log::note("Stopped after step {}, and saved. The same command resumes from here.", state_.step);
    return false;
  } catch (const RewardFailed&) {
    const std::string stage = log::stage();
    save_unless_saved();
    if (state_.step > 0)
      log::note("Saved step {}. Once the reward works, the same command resumes from here.", state_.step);
    log::enter_stage(stage);
    throw;
  }
}

void Trainer::claim_folder() {
  if (!claim_folder_) return;
  const std::function<void()> callback = std::exchange(claim_folder_, nullptr);
  callback();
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

// Called between two steps, after every rank has caught the same exception.
void Trainer::save_unless_saved() {
  log::status("");
  if (step_on_disk_ < state_.step) save(Save::checkpoint);
  finish_saving();
}

bool Trainer::run_loop() {
  run_pending_evaluation();
  Progress progress(total_steps_);
  for (Clock::time_point last = Clock::now(); !done();) {
    StepMetrics metrics = train_step();
    const Clock::time_point now = Clock::now();
    metrics.step_seconds = std::chrono::duration<double>(now - last).count();
    last = now;
    // A run that resumes in the middle of a rollout ignores step times until it has timed a step that generates.
    if (longest_step_seconds_ > 0 || (state_.step - 1) % options_.num_iterations.value_or(1) == 0)
      longest_step_seconds_ = std::max(longest_step_seconds_, metrics.step_seconds);
    const Json line = metrics.to_json();
    if (!metrics.skipped()) claim_folder();
    folder_.log_step(line);
    progress.show(metrics);
    trace_.end_step();
    checkpoint::fault_point("step ended");
    check_for_divergence(metrics);

    if (job_.eval_rows.size() > 0 && (is_due(options_.eval_steps) || done())) run_evaluation();
    const bool out_of_time = options_.max_runtime && launch::seconds_since_launch() >= options_.max_runtime->seconds;
    const bool stopping = comm::on_any_rank(everyone_, launch::stop_requested() || out_of_time) && !done();
    const bool saves = !options_.save_steps.is_never();
    const bool due = is_due(options_.save_steps) || (saves && done()) || kept_step() == state_.step || stopping;
    if (due) {
      save(Save::checkpoint);
    } else if (!done() && is_overdue(metrics.step_seconds)) {
      save(Save::overdue);
    } else if (!done() && is_due({options_.snapshot_steps.value_or(0)})) {
      save(Save::snapshot);
    }
    if (stopping) {
      finish_saving();
      folder_.sync_logs();
      log::status("");
      log::note("Stopped after step {}{}, and saved. The same command resumes from here.", state_.step,
                out_of_time ? ", at max_runtime" : "");
      return false;
    }
  }
  log::status("");
  claim_folder();
  finish_saving();
  folder_.sync_logs();
  fail_if_nothing_was_learnt();
  if (out_of_patience())
    log::note("Stopped early: {} evaluations in a row brought no new best.", state_.evaluations_since_best);
  if (kept_step() > 0) load_best();
  return true;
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

void Trainer::track_reward_signal(bool has_signal) {
  constexpr int64_t kPatienceAtStart = 3;
  constexpr int64_t kPatience = 25;
  state_.without_signal_in_a_row = has_signal ? 0 : state_.without_signal_in_a_row + 1;
  const int64_t steps = state_.without_signal_in_a_row;
  const bool never_had_any = steps == state_.step;
  const bool warns_now = steps % kPatience == 0 || (never_had_any && steps == kPatienceAtStart);
  if (has_signal || !warns_now) return;
  log::warn("step {}: nothing is being learnt, since every advantage has been zero for {} steps.{}", state_.step, steps,
            never_had_any ? " Check the rewards in completions.jsonl: a run that stays so ends with an error" : "");
}

void Trainer::fail_if_nothing_was_learnt() {
  if (state_.step == 0 || state_.without_signal_in_a_row < state_.step) return;
  // The checkpoints hold only the starting weights, and would leave no steps to run once the reward is fixed.
  saver_.release();
  folder_.remove_checkpoints_after(0);
  comm::barrier(everyone_);
  throw RunError(
      "nothing was learnt, so no model is written: every advantage was zero in all {}. A prompt's completions must "
      "get different rewards{}. {} shows what they got",
      log::counted(state_.step, "step"),
      options_.mask_truncated_completions ? ", and end within max_completion_length" : "",
      folder_.path() / checkpoint::kCompletionsFile);
}

void Trainer::run_pending_evaluation() {
  if (!state_.evaluation_due) return;
  state_.evaluation_due = false;
  if (job_.eval_rows.size() == 0) return;
  run_evaluation();
  // The best step needs a checkpoint in this folder, and the run may have resumed from another.
  if (kept_step() == state_.step &&
      !comm::broadcast(everyone_, fs::exists(checkpoint::CheckpointFolders(folder_.stable_path()).path(state_.step))))
    save(Save::checkpoint);
}

void Trainer::load_best() {
  log::note("The best evaluation {} was {:.4f}, after step {}; those weights are the result.",
            maximises_reward() ? "reward" : "loss", maximises_reward() ? -state_.best_loss : state_.best_loss,
            state_.best_step);
  if (state_.best_step != state_.step)
    checkpoint::Checkpoint(checkpoint::CheckpointFolders(folder_.stable_path()).path(state_.best_step), everyone_)
        .restore(engine_.store);
}

// A false timeout costs a restart, so this is far longer than any healthy step or save.
double Trainer::default_timeout_seconds() const {
  constexpr double kMinSeconds = 600;
  constexpr double kSlowdown = 20;
  constexpr double kSlowestDisk = 50e6;
  // Until a step has been timed there is only the plan's estimate, which gets more slack.
  const double step_seconds =
      longest_step_seconds_ > 0 ? longest_step_seconds_ : 5 * plan_.at("predicted").at("step_seconds").get<double>();
  return kMinSeconds + kSlowdown * step_seconds + saver_.shard_bytes() / kSlowestDisk * everyone_.size();
}

double Trainer::step_timeout_seconds() const {
  return options_.step_timeout ? options_.step_timeout->seconds : default_timeout_seconds();
}

double Trainer::save_timeout_seconds() const {
  return step_timeout_seconds() == 0 ? 0 : std::max(step_timeout_seconds(), default_timeout_seconds());
}

void Trainer::finish_saving() {
  const launch::StepDeadline deadline(save_timeout_seconds());
  saver_.finish();
}

StepInfo Trainer::step_info() const {
  return {.step = state_.step,
          .steps = total_steps_,
          .epoch = static_cast<double>(state_.step) / static_cast<double>(job_.steps_per_epoch()),
          .should_stop = launch::stop_requested};
}

StepMetrics Trainer::train_step() {
  log::enter_stage(fmt::format("training step {}", state_.step + 1));
  // A reward that hangs must hit its own timeout first, since that names the row and saves a checkpoint.
  const double reward_timeout = maximises_reward() ? job_.rewards->timeout_seconds() : 0;
  const launch::StepDeadline deadline(step_timeout_seconds() == 0 ? 0 : step_timeout_seconds() + reward_timeout);
  const StepBatch step_batch = task_->step_batch(step_info());
  StepMetrics metrics{.step = state_.step + 1,
                      .learning_rate = learning_rate(options_, state_.step, total_steps_),
                      .tokens = step_batch.tokens,
                      .label_tokens = step_batch.label_tokens};
  if (engine_.strategy.precision == DType::f16) {
    // A step that overflows is retried with a lower loss scale, so no batch is lost to finding the scale.
    LossScale scale = state_.loss_scale;
    do {
      metrics.loss_scale = scale.value;
      run_step(step_batch, scale.value, metrics);
    } while (metrics.skipped() && std::isfinite(metrics.loss) && scale.lower_after_overflow());
    if (!metrics.skipped()) {
      state_.loss_scale = scale;
      state_.loss_scale.count_good_step();
    }
  } else {
    run_step(step_batch, 1, metrics);
  }
  ++state_.step;
  track_reward_signal(step_batch.has_signal);
  log_lines(checkpoint::kCompletionsFile, step_batch.completions);
  if (!metrics.expert_loads.is_null())
    log_lines(checkpoint::kExpertsFile, std::array{Json{{"loads", metrics.expert_loads}}});
  if (!metrics.skipped()) ++state_.updates;
  return metrics;
}

void Trainer::run_step(const StepBatch& step_batch, double loss_scale, StepMetrics& metrics) {
  const std::vector<Batch>& batches = step_batch.micro_batches;
  engine::StepInputs inputs{
      .micro_batches = batches,
      .optimizer = {.learning_rate = metrics.learning_rate,
                    .beta1 = options_.adam_beta1,
                    .beta2 = options_.adam_beta2,
                    .epsilon = options_.adam_epsilon,
                    .weight_decay = options_.weight_decay,
                    .max_norm = options_.max_grad_norm,
                    .number = state_.updates + 1,
                    .loss_scale = loss_scale,
                    .dither = RandomKey(options_.seed).with("moments").with(state_.updates),
                    .decays_all = options_.decay_norms_and_biases},
      .before_changing_state = [&] { saver_.wait_for_copy(); },
      .trace = trace_.recording(),
  };
  if (options_.task == "sft") inputs.noise = RandomKey(options_.seed).with("dropout").with(state_.step);
  std::optional<RoutingStep> routing;
  if (engine_.spec().experts > 0) {
    routing.emplace(engine_, step_batch.trained_tokens, loss_scale);
    inputs.routing = &routing->tally();
  }
  Json rank_stats;
  StepLoss loss = task_->train_on_batch(loss_scale, [&](nn::Objective& objective) {
    inputs.objective = &objective;
    const comm::BytesSent before = engine_.world.bytes_sent();
    metrics.grad_norm = engine_.run(engine_.train_program(std::ssize(batches)), inputs).gradient_norm;
    // A rank with nothing to update has not waited for the copy yet. No step may end before every rank has written the
    // previous snapshot's commit marker.
    saver_.wait_for_copy();
    const comm::BytesSent after = engine_.world.bytes_sent();
    rank_stats = {ops::peak_memory_bytes(engine_.context.device()), after.inside_nodes - before.inside_nodes,
                  after.across_nodes - before.across_nodes};
  });
  metrics.loss = loss.value;
  metrics.task_metrics = std::move(loss.metrics);
  if (routing) routing->finish(options_.moe_bias_update_rate, metrics);
  for (const Json& rank : comm::all_gather(everyone_, rank_stats)) {
    metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, rank[0].get<int64_t>());
    metrics.bytes_sent_inside_nodes += rank[1].get<int64_t>();
    metrics.bytes_sent_across_nodes += rank[2].get<int64_t>();
  }
}

void Trainer::check_for_divergence(const StepMetrics& metrics) {
  state_.skipped_in_a_row = metrics.skipped() ? state_.skipped_in_a_row + 1 : 0;
  if (!metrics.skipped()) return;
  log::warn("step {}: the gradient is not finite, so the update was skipped", metrics.step);
  // One skipped step may be one bad row. Two at the very end mean divergence, and those weights must not be exported.
  const bool last_weights_exported = state_.step == total_steps_ && !options_.load_best_model_at_end;
  if (state_.skipped_in_a_row >= std::min(last_weights_exported ? 2 : kMaxSkipsInARow, total_steps_)) {
    throw RunError(
        "the gradient was not finite in {} steps in a row. The learning rate may be too high, or the weights damaged",
        state_.skipped_in_a_row);
  }
}

void Trainer::run_evaluation() {
  log::enter_stage(fmt::format("evaluating step {}", state_.step));
  state_.evaluation_due = true;
  // A reward that hangs must hit its own timeout first, as in a training step.
  const double reward_timeout = job_.rewards ? job_.rewards->timeout_seconds() : 0;
  const launch::StepDeadline deadline(step_timeout_seconds() == 0 ? 0 : step_timeout_seconds() + reward_timeout,
                                      launch::StepDeadline::kEachPass);
  checkpoint::fault_point("evaluating");
  Json metrics = task_->evaluate(step_info());
  if (job_.samples) {
    const GenerationEval::Generated generated =
        job_.samples->answer(engine_, engine_.limits_for(job_.samples->load()), job_.rewards.get(), step_info());
    log_lines(checkpoint::kSamplesFile, generated.lines);
    metrics.update(generated.metrics);
  }
  state_.evaluation_due = false;
  const double loss = maximises_reward() ? -metrics["reward"].get<double>() : metrics["loss"].get<double>();
  const bool improved = std::isfinite(loss) && (state_.best_step == 0 || loss < state_.best_loss);
  state_.evaluations_since_best = improved ? 0 : state_.evaluations_since_best + 1;
  if (improved) {
    state_.best_step = state_.step;
    state_.best_loss = loss;
  }
  log_lines(checkpoint::kEvaluationsFile, {&metrics, 1});
  std::vector<std::string> parts;
  for (const char* name : {"loss", "accuracy", "reward"}) {
    if (metrics.contains(name)) parts.push_back(fmt::format("{} {:.4f}", name, metrics[name].get<double>()));
  }
  log::note("step {}: evaluation {}{}", state_.step, fmt::join(parts, ", "), improved ? ", the best so far" : "");
}

void Trainer::log_lines(const char* log, std::span<const Json> lines) const {
  for (const Json& fields : lines) {
    Json line{{"step", state_.step}};
    line.update(fields);
    folder_.log_to(log, line);
  }
}

void Trainer::save(Save kind) {
  claim_folder();
  log::enter_stage(fmt::format("saving step {}", state_.step));
  const launch::StepDeadline deadline(save_timeout_seconds());
  Json run;
  if (engine_.world.is_first()) {
    run = job_.identity.to_json();
    run.update({{"started", job_.started}, {"plan", plan()}, {"stop_ids", job_.stop_ids()}, {"trainer", state_}});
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

void Trainer::restore(const checkpoint::Checkpoint& checkpoint) {
  checkpoint.restore(engine_.store);
  state_ = checkpoint.run().at("trainer");
  first_step_ = step_on_disk_ = state_.step;
  // A saved rollout refers to its prompts by row index, so it is valid only for the same data.
  if (checkpoint.run().at("data_fingerprint") == job_.identity.data)
    task_->resume(checkpoint.run().value("rollout", Json()));
  log::note("Resuming after step {}, from {}.", state_.step, checkpoint.folder());
  if (comm::on_any_rank(everyone_, !checkpoint.restore_residuals(engine_.store, everyone_.rank())))
    log::note("It has no error feedback from this layout and precision, so that starts again from zero.");
}

void Trainer::take_over_history(const Path& named_checkpoint) {
  const Path siblings =
      named_checkpoint.empty() || !engine_.world.is_first() ? Path() : fs::canonical(named_checkpoint).parent_path();
  folder_.open_logs(first_step_, state_.evaluation_due,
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
    saver_.start(plan_.at("snapshot_slots"), kept_step());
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

bool Trainer::is_due(const config::Interval& interval) const {
  const int64_t steps = job_.steps_in(interval);
  return steps > 0 && state_.step % steps == 0;
}

bool Trainer::out_of_patience() const {
  return options_.early_stopping_patience && state_.evaluations_since_best >= *options_.early_stopping_patience;
}

}  // namespace braid::train
