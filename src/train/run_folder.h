#pragma once

#include <optional>

#include "comm/world.h"
#include "core/json.h"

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
  void clear() const;

  // Opens the logs for a run that goes on after `step`, taking their earlier lines from the run in `history`.
  void open_logs(int64_t step, const Path& history);
  void log_step(const Json& line);
  void log_evaluation(const Json& line);
  void sync_logs();

  Path checkpoint_path(int64_t step) const;
  std::vector<int64_t> checkpoint_steps() const;  // newest first
  // Keeps the `count` newest up to `step` (all, for 0) and `also`. Any after `step` belong to an abandoned future.
  void prune_checkpoints(int64_t step, int64_t count, int64_t also) const;

 private:
  Path path_;
  std::optional<File> lock_;
  std::optional<File> metrics_;
  std::optional<File> evaluations_;
};

}  // namespace braid
