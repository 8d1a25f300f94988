#pragma once

#include "base/error.h"
#include "cli/sweep_grid.h"
#include "config/tasks.h"

namespace braid::cli {

bool has_finished(const Path& run);

// How the runs of a sweep have ended, and which is the best.
class SweepResult {
 public:
  // Throws an InputError if the files that write() replaces are not Braid's.
  static void check_folder(const Path& folder);

  SweepResult(Path folder, config::Metric metric) : folder_(std::move(folder)), metric_(metric) {}

  // Records a run from the exit status of its braid train.
  void add(const GridPoint& point, int exit_status);

  // Adds the finished runs of the folder's earlier sweep that this one has not run, or was refused for. So a shorter
  // list or a mistaken command never hides the best run.
  void keep_earlier_runs();

  // The finished run whose exported model has the best evaluation, if there is one.
  std::optional<Path> best() const;
  int64_t count(std::string_view status) const;

  // Writes sweep.json, report.html and the link to the best run.
  void write() const;
  // Logs a table of the runs.
  void show() const;

 private:
  struct Run {
    GridPoint point;
    std::string_view status;
    std::optional<double> score;
  };

  Path folder_;
  config::Metric metric_;
  std::vector<Run> runs_;
};

}  // namespace braid::cli
