#pragma once

#include <functional>
#include <map>
#include <optional>

#include "backend/comm/world.h"
#include "base/json.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "train/report/tensorboard.h"

namespace braid::train {

// The files of one run in its output_dir. The first rank holds the folder's lock, which dies with the process, and
// only it changes anything here: on the others, those calls do nothing.
class RunFolder {
 public:
  // Its run.json or, if that is lost, a checkpoint's account of the run. Null if there is neither. Takes no lock.
  static Json read_record(const Path& path);

  // What Braid wrote in the folder, and a new run would replace.
  static std::vector<Path> occupants(const Path& path);

  static bool is_own_name(const Path& name);

  // Every rank calls this. An InputError unless they all see one folder.
  RunFolder(Path path, comm::World& world);

  // As the user named it. This is for messages, and for what is read at the start.
  const Path& path() const { return path_; }
  // Leads to the folder that was locked, even after that has been moved. Every write goes through this.
  const Path& held() const { return held_; }
  // Returns the message with path() in place of held().
  std::string with_given_name(std::string message) const;

  void write_record(const Json& record) const;
  // Only warns if it cannot, since the run is whole without it.
  void write_report() const;
  // Removes the occupants, and says which they were.
  void clear() const;

  // Opens the logs for a run that goes on after `step`, taking their earlier lines from the run in `history`.
  void open_logs(int64_t step, bool evaluation_due, const Path& history);
  // A line waits in memory until the logs are open and can be written, so a failed write never ends a run.
  void log_step(const Json& line);
  void log_to(const char* log, const Json& line);
  void sync_logs();
  // The newest line that metrics.jsonl has from this start of the run.
  const std::string& last_step_line() const { return last_step_line_; }

  // The starting weights' scores, on the first rank. Null unless they are there, and are JSON.
  Json read_reference() const;
  void write_reference(const Json& scores) const;

  // For every rank to read, at the start.
  checkpoint::CheckpointFolders checkpoints() const { return checkpoint::CheckpointFolders(path_); }
  // A run that goes on from `step` abandons them.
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
  Path held_;
  bool logs_are_open_ = false;
  std::map<std::string, Log> logs_;
  std::string last_step_line_;
  std::optional<EventFile> events_;
};

}  // namespace braid::train
