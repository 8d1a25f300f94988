#pragma once

#include <chrono>

#include "checkpoint/checkpoint.h"
#include "engine/engine.h"
#include "train/job.h"
#include "train/loss_scale.h"
#include "train/progress.h"
#include "train/run_folder.h"
#include "train/saver.h"
#include "train/trace_file.h"

namespace braid::train {

// All that the loop knows beside the weights and moments. The order of rows and the rate follow from `step`.
struct TrainerState {
  int64_t step = 0;     // steps done
  int64_t updates = 0;  // those of them that were not skipped
  int64_t skipped_in_a_row = 0;
  int64_t without_signal_in_a_row = 0;
  int64_t best_step = 0;  // 0 until an evaluation has a finite loss
  double best_loss = 0;   // under GRPO, minus the reward
  int64_t evaluations_since_best = 0;
  bool evaluation_due = false;  // this step's was cut short
  std::string eval_fingerprint;
  LossScale loss_scale;
};

// The loop, for any task. Every rank runs it, and takes each decision from numbers that all ranks have.
class Trainer {
 public:
  // Takes all the memory that the run will need. `planned` goes into its plan.
  Trainer(const Job& job, engine::Engine& engine, RunFolder& folder, const Json& planned);

  const Json& plan() const { return plan_; }
  int64_t step() const { return state_.step; }
  void restore(const checkpoint::Checkpoint& checkpoint);
  // Starts the logs and the saver. A run that begins at a named checkpoint keeps what it needs of the folder that
  // that lies in.
  void take_over_history(const Path& named_checkpoint);
  Saver& saver() { return saver_; }

  // Leaves the weights to export in the engine. False if it was asked to stop, and has saved.
  // `to_take_folder` is for a run that replaces another, and has not yet touched the folder. It is called once a step
  // has worked, or there is something to save.
  bool run(std::function<void()> to_take_folder = {});
  bool is_yet_to_take_folder() const { return take_folder_ != nullptr; }
  // Every rank calls this after a failed export, so that the same command has only the export left to do.
  void save_trained_state();

 private:
  enum class Save { snapshot, overdue, checkpoint };

  void take_folder();
  void count_signal(bool has_signal);
  void fail_if_nothing_was_learnt();
  bool is_overdue(double step_seconds);
  bool take_steps();
  void save_unless_saved();
  StepInfo step_info() const;
  StepMetrics train_step();
  void run_step(const StepBatch& step_batch, double loss_scale, StepMetrics& metrics);
  void check_for_divergence(const StepMetrics& metrics);
  void run_evaluation();
  void make_up_evaluation();
  void log_lines(const char* log, std::span<const Json> lines) const;
  void save(Save kind);
  void load_best();
  void finish_saving();
  double ample_seconds() const;
  double step_allowance() const;
  double saving_allowance() const;
  bool seeks_reward() const { return options_.task == "grpo"; }
  int64_t kept_step() const { return options_.load_best_model_at_end ? state_.best_step : 0; }
  bool is_due(const config::Interval& interval) const;
  bool out_of_patience() const;
  bool done() const { return state_.step >= total_steps_ || out_of_patience(); }

  const Job& job_;
  const config::Options& options_;
  engine::Engine& engine_;
  comm::Comm& everyone_;
  RunFolder& folder_;
  std::unique_ptr<Task> task_;
  int64_t total_steps_;
  TraceFile trace_;
  Json plan_;
  Json reference_;  // the scores, until they are written
  TrainerState state_;
  std::function<void()> take_folder_;
  int64_t first_step_ = 0;  // steps done before this start
  int64_t step_on_disk_ = 0;
  std::chrono::steady_clock::time_point unsaved_since_;
  bool has_overdue_checkpoint_ = false;
  double longest_step_seconds_ = 0;
  Saver saver_;
};

}  // namespace braid::train
