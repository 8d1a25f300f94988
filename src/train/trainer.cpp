#include "train/trainer.h"

#include <chrono>
#include <cmath>

#include "comm/messages.h"
#include "core/log.h"
#include "data/packing.h"
#include "launch/origin.h"
#include "launch/pulse.h"
#include "launch/stop_signal.h"
#include "ops/device.h"
#include "train/evaluate.h"
#include "train/learning_rate.h"
#include "train/reserve.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, value, steps_without_overflow)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TrainerState, step, updates, skipped_in_a_row, best_step, best_loss,
                                                evaluations_since_best, eval_fingerprint, loss_scale)

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int64_t kMostSkipsInARow = 5;

}  // namespace

Trainer::Trainer(const Job& job, Engine& engine, RunFolder& folder, const Json& planned)
    : job_(job),
      options_(job.options),
      engine_(engine),
      everyone_(engine.world.everyone()),
      folder_(folder),
      order_(job.train_rows.size(), *options_.global_batch_size, options_.shuffle, RandomKey(options_.seed)),
      total_steps_(total_steps(options_, order_.steps_per_epoch())),
      trace_(options_, engine.world, engine.context.device()),
      plan_(prepare_engine(engine, job)),
      state_{.eval_fingerprint = job.eval_rows.fingerprint()},
      saver_(engine.store, engine.world, engine.context.device(), folder.path(), options_.save_total_limit) {
  if (options_.warmup_steps >= total_steps_) log::warn("the run's {} steps end before its warm-up does", total_steps_);
  plan_.update(planned);
  plan_["steps"] = total_steps_;
}

bool Trainer::run() {
  Progress progress(total_steps_);
  for (Clock::time_point last = Clock::now(); !done();) {
    StepMetrics metrics = train_step();
    const Clock::time_point now = Clock::now();
    metrics.step_seconds = std::chrono::duration<double>(now - std::exchange(last, now)).count();
    longest_step_seconds_ = std::max(longest_step_seconds_, metrics.step_seconds);
    const std::string line = to_line(metrics.to_json());
    folder_.log_step(line);
    progress.show(metrics);
    trace_.end_step();
    check_for_divergence(metrics);

    if (job_.eval_rows.size() > 0 && (is_due(options_.eval_steps) || done())) run_evaluation();
    const bool out_of_time = options_.max_runtime && seconds_since_launch() >= options_.max_runtime->seconds;
    const bool stopping = on_any_rank(everyone_, stop_requested() || out_of_time) && !done();
    const bool saves = options_.save_steps.each_epoch || options_.save_steps.steps > 0;
    const bool due = is_due(options_.save_steps) || (saves && done()) || kept_step() == state_.step || stopping;
    if (due || (is_due({options_.snapshot_steps.value_or(0)}) && !done())) save(line, due);
    if (stopping) {
      finish_saving();
      log::status("");
      log::note("Stopped after step {}{}, and saved. The same command goes on from here.", state_.step,
                out_of_time ? ", at max_runtime" : "");
      return false;
    }
  }
  log::status("");
  finish_saving();
  folder_.sync_logs();
  if (out_of_patience())
    log::note("Stopped early: {} evaluations in a row brought no new best.", state_.evaluations_since_best);
  if (kept_step() > 0) load_best();
  return true;
}

void Trainer::load_best() {
  log::note("The best evaluation loss was {:.4f}, after step {}; those weights are the result.", state_.best_loss,
            state_.best_step);
  if (state_.best_step != state_.step)
    Checkpoint(folder_.checkpoints().path(state_.best_step), everyone_).restore(engine_.store);
}

// A wrong verdict costs a restart, so this is far beyond any healthy step or save.
double Trainer::ample_seconds() const {
  constexpr double kLeastSeconds = 600;
  constexpr double kSlowdown = 20;
  constexpr double kSlowestDisk = 50e6;
  return kLeastSeconds + kSlowdown * longest_step_seconds_ + saver_.piece_bytes() / kSlowestDisk * everyone_.size();
}

// The first step has nothing to go by.
double Trainer::step_allowance() const {
  if (options_.step_timeout) return options_.step_timeout->seconds;
  return longest_step_seconds_ == 0 ? 0 : ample_seconds();
}

double Trainer::saving_allowance() const {
  return step_allowance() == 0 ? 0 : std::max(step_allowance(), ample_seconds());
}

void Trainer::finish_saving() {
  const StepDeadline deadline(saving_allowance());
  saver_.finish();
}

StepMetrics Trainer::train_step() {
  log::enter_stage(fmt::format("training step {}", state_.step + 1));
  const StepDeadline deadline(step_allowance());
  const std::vector<int64_t> rows = order_.rows_of(state_.step);
  const std::vector<Batch> batches = engine_.share_of(job_.train_rows, rows);
  StepMetrics metrics{.step = state_.step + 1, .learning_rate = learning_rate(options_, state_.step, total_steps_)};
  for (const int64_t row : rows) {
    metrics.tokens += std::ssize(job_.train_rows[row].tokens);
    metrics.label_tokens += job_.train_rows[row].label_count();
  }
  if (engine_.strategy.precision == DType::f16) {
    // A step that overflows is done again, so no rows are lost to the search for a scale.
    LossScale scale = state_.loss_scale;
    do {
      run_step(batches, metrics.loss_scale = scale.value, metrics);
    } while (metrics.skipped() && std::isfinite(metrics.loss) && scale.lower_after_overflow());
    if (!metrics.skipped()) (state_.loss_scale = scale).count_good_step();
  } else {
    run_step(batches, 1, metrics);
  }
  ++state_.step;
  if (!metrics.skipped()) ++state_.updates;
  return metrics;
}

void Trainer::run_step(std::span<const Batch> batches, double loss_scale, StepMetrics& metrics) {
  NextTokenLoss objective(metrics.label_tokens, loss_scale);
  const StepInputs inputs{
      .micro_batches = batches,
      .objective = &objective,
      .noise = RandomKey(options_.seed).with("dropout").with(state_.step),
      .optimizer = {metrics.learning_rate, options_.adam_beta1, options_.adam_beta2, options_.adam_epsilon,
                    options_.weight_decay, options_.max_grad_norm, state_.updates + 1, loss_scale,
                    RandomKey(options_.seed).with("moments").with(state_.updates)},
      .before_changing_state = [&] { saver_.wait_for_copy(); },
      .trace = trace_.recording(),
  };
  const BytesSent before = engine_.world.bytes_sent();
  metrics.grad_norm = engine_.run(engine_.train_program(std::ssize(batches)), inputs).gradient_norm;
  // A rank with nothing to update has not waited. No step may end before all have marked the snapshot before it.
  saver_.wait_for_copy();
  const BytesSent after = engine_.world.bytes_sent();
  const Json own{objective.loss(), ops::peak_memory_bytes(engine_.context.device()),
                 after.inside_nodes - before.inside_nodes, after.across_nodes - before.across_nodes};
  metrics.loss = 0;
  for (const Json& rank : all_gather(everyone_, own)) {
    metrics.loss += rank[0].get<double>();
    metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, rank[1].get<int64_t>());
    metrics.bytes_sent_inside_nodes += rank[2].get<int64_t>();
    metrics.bytes_sent_across_nodes += rank[3].get<int64_t>();
  }
}

void Trainer::check_for_divergence(const StepMetrics& metrics) {
  state_.skipped_in_a_row = metrics.skipped() ? state_.skipped_in_a_row + 1 : 0;
  if (!metrics.skipped()) return;
  log::warn("step {}: the gradient is not finite, so the update was skipped", metrics.step);
  // One bad step may be one bad row. More at the very end are a divergence, whose weights must not pass for a result.
  const bool last_weights_exported = state_.step == total_steps_ && !options_.load_best_model_at_end;
  if (state_.skipped_in_a_row >= std::min(last_weights_exported ? 2 : kMostSkipsInARow, total_steps_)) {
    throw RunError("the gradient was not finite in {} steps in a row. The rate may be too high, or the weights damaged",
                   state_.skipped_in_a_row);
  }
}

void Trainer::run_evaluation() {
  log::enter_stage(fmt::format("evaluating step {}", state_.step));
  const LossSum total = evaluate(engine_, job_.eval_rows).total;
  const bool improved = std::isfinite(total.mean()) && (state_.best_step == 0 || total.mean() < state_.best_loss);
  state_.evaluations_since_best = improved ? 0 : state_.evaluations_since_best + 1;
  if (improved) {
    state_.best_step = state_.step;
    state_.best_loss = total.mean();
  }
  Json line{{"step", state_.step}};
  line.update(total.to_json());
  if (job_.samples) line["exact_match"] = write_samples();
  folder_.log_to(kEvaluationsFile, line);
  log::note("step {}: evaluation loss {:.4f}{}", state_.step, total.mean(), improved ? ", the best so far" : "");
}

// Returns the share of answers that equal their references.
double Trainer::write_samples() {
  log::status("answering the evaluation's rows");
  const Json samples = job_.samples->answer(engine_);
  log::status("");
  double matches = 0;
  for (const Json& sample : samples) {
    Json line{{"step", state_.step}};
    line.update(sample);
    folder_.log_to(kSamplesFile, line);
    matches += sample.at("exact_match").get<bool>() ? 1 : 0;
  }
  return matches / static_cast<double>(samples.size());
}

void Trainer::save(const std::string& metrics_line, bool due_on_disk) {
  log::enter_stage(fmt::format("saving step {}", state_.step));
  const StepDeadline deadline(saving_allowance());
  Json run;
  if (engine_.world.is_first()) {
    run = job_.identity.to_json();
    run.update({{"started", job_.started}, {"plan", plan()}, {"stop_ids", job_.stop_ids()}, {"trainer", state_}});
    if (const auto& adapter = engine_.pretrained.tuning.adapter) run["adapter_config"] = adapter->fields();
  }
  // Rank 0's line, since each rank has timed the step itself.
  saver_.save({state_.step, due_on_disk, kept_step(), broadcast(everyone_, metrics_line), std::move(run)});
}

void Trainer::restore(const Checkpoint& checkpoint) {
  checkpoint.restore(engine_.store);
  state_ = checkpoint.run().at("trainer");
  log::note("Resuming after step {}, from {}.", state_.step, checkpoint.folder());
  if (on_any_rank(everyone_, !checkpoint.restore_residuals(engine_.store, everyone_.rank())))
    log::note("It has no error feedback from this layout and precision, so that starts again from zero.");
}

void Trainer::take_over_history(const Path& named_checkpoint) {
  const Path siblings =
      named_checkpoint.empty() || !engine_.world.is_first() ? Path() : fs::canonical(named_checkpoint).parent_path();
  folder_.open_logs(state_.step, siblings.empty() ? folder_.path() : siblings.parent_path());
  const Path best = folder_.checkpoints().path(state_.best_step);
  const bool needs_best = kept_step() > 0;
  if (!siblings.empty() && needs_best && !fs::exists(best) && fs::exists(siblings / best.filename())) {
    const StagedFolder staged(partial_path(best));
    fs::copy(siblings / best.filename(), staged.path());
    commit_rename(staged.path(), best);
  }
  // No rank holds the old snapshots open any more, so their memory is free for the new.
  barrier(everyone_);
  saver_.start(plan_.at("snapshot_slots"), kept_step());
  // The best may have been among them.
  if (needs_best && !fs::exists(best)) saver_.wait_until_started();
  const bool has_best = broadcast(everyone_, fs::exists(best));
  const bool same_rows =
      std::exchange(state_.eval_fingerprint, job_.eval_rows.fingerprint()) == job_.eval_rows.fingerprint();
  if (state_.best_step > 0 && (!same_rows || (needs_best && !has_best))) {
    log::warn("{}, so the search for the best step starts again",
              same_rows ? "the best step's checkpoint is gone" : "the evaluation rows have changed");
    state_.best_step = state_.evaluations_since_best = 0;
  }
}

bool Trainer::is_due(const Interval& interval) const {
  const int64_t steps = interval.each_epoch ? order_.steps_per_epoch() : interval.steps;
  return steps > 0 && state_.step % steps == 0;
}

bool Trainer::out_of_patience() const {
  return options_.early_stopping_patience && state_.evaluations_since_best >= *options_.early_stopping_patience;
}

}  // namespace braid
