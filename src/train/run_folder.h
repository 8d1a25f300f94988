#pragma once

#include <functional>
#include <map>
#include <optional>

#include "backend/comm/world.h"
#include "base/json.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "train/report/tensorboard.h"

namespace braid::train {

// The files of one run in its output_dir. Rank 0 holds the folder's lock, which is released when its process ends. Only
// rank 0 changes anything here: on other ranks, the calls that write do nothing.
class RunFolder {
 public:
  // Returns run.json or, if that is lost, the run record in a checkpoint. Null if there is neither. Takes no lock.
  static Json read_record(const Path& path);

  // Returns the files and checkpoints that Braid wrote in the folder, which a new run would replace.
  static std::vector<Path> run_files(const Path& path);

  static bool is_own_name(const Path& name);

  // Collective. Throws an InputError unless all ranks see the same folder.
  RunFolder(Path path, comm::World& world);

  // The path as the user gave it, for messages and for reads at start-up.
  const Path& path() const { return path_; }
  // A path to the locked folder that stays valid if the folder is moved. Every write uses it.
  const Path& stable_path() const { return stable_path_; }
  // Returns the message with path() in place of stable_path().
  std::string with_given_name(std::string message) const;

  void write_record(const Json& record) const;
  // Only warns on failure, since the run is complete without the report.
  void write_report() const;
  // Removes the run_files(), and logs their names.
  void clear() const;

  // Opens the logs for a run that resumes after `step`, taking their earlier lines from the run in `history`.
  void open_logs(int64_t step, bool evaluation_due, const Path& history);
  // Lines are buffered in memory until the logs are open and writable, so a failed write never ends a run.
  void log_step(const Json& line);
  void log_to(const char* log, const Json& line);
  void sync_logs();
  // The newest line that metrics.jsonl has from this start of the run.
  const std::string& last_step_line() const { return last_step_line_; }

  // Returns the cached reference log-probs on rank 0. Null if the file is missing or is not valid JSON.
  Json read_reference() const;
  void write_reference(const Json& scores) const;

  // Any rank may read these at start-up.
  checkpoint::CheckpointFolders checkpoints() const { return checkpoint::CheckpointFolders(path_); }
  // A run that resumes from `step` abandons the later checkpoints.
  void remove_checkpoints_after(int64_t step) const;

 private:
  struct Log {
    std::optional<File> file;
    std::string unwritten;
    bool has_failed = false;
  };

  void check_nodes_share_it(comm::World& world);
  void write_waiting_lines();
  void write_waiting_lines(const std::string& name, Log& log);
  void write_events(const std::function<void()>& write);

  Path path_;
  std::optional<File> lock_;
  std::optional<File> opened_;
  Path stable_path_;
  bool logs_are_open_ = false;
  std::map<std::string, Log> logs_;
  std::string last_step_line_;
  std::optional<EventFile> events_;
};

}  // namespace braid::train
