#pragma once

#include <optional>

#include "comm/world.h"
#include "core/json.h"
#include "report/tensorboard.h"
#include "saving/checkpoint_folders.h"

namespace braid {

// The files of one run in its output_dir. The first rank holds the folder's lock, which dies with the process, and
// only it changes anything here: on the others, those calls do nothing.
class RunFolder {
 public:
  // Its run.json or, if that is lost, a checkpoint's account of the run. Null if there is neither. Takes no lock.
  static Json read_record(const Path& path);

  // What in the folder a new run would replace.
  static std::vector<Path> occupants(const Path& path);

  static bool is_own_name(const Path& name);

  // Every rank calls this. An InputError unless they all see one folder.
  RunFolder(Path path, World& world);

  const Path& path() const { return path_; }
  void write_record(const Json& record) const;
  // Only warns if it cannot, since the run is whole without it.
  void write_report() const;
  void clear() const;

  // Opens the logs for a run that goes on after `step`, taking their earlier lines from the run in `history`.
  void open_logs(int64_t step, bool evaluation_due, const Path& history);
  void log_step(const Json& line);
  void log_to(const char* log, const Json& line);
  void sync_logs() const;

  // The starting weights' scores, on the first rank. Null unless they are there, and are JSON.
  Json read_reference() const;
  void write_reference(const Json& scores) const;

  // For every rank to read.
  CheckpointFolders checkpoints() const { return CheckpointFolders(path_); }
  // A run that goes on from `step` abandons them.
  void remove_checkpoints_after(int64_t step) const;

 private:
  Path path_;
  std::optional<File> lock_;
  std::optional<File> metrics_;
  std::optional<EventFile> events_;
};

}  // namespace braid
