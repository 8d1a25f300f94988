#pragma once

#include <array>
#include <vector>

#include "base/files.h"

namespace braid::checkpoint {

// Names of the files in output_dir.
constexpr const char* kRecordFile = "run.json";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kEvaluationsFile = "eval.jsonl";
constexpr const char* kSamplesFile = "samples.jsonl";
constexpr const char* kCompletionsFile = "completions.jsonl";
constexpr const char* kExpertsFile = "experts.jsonl";
// The logs. Each of their lines has a step number.
constexpr std::array kLogFiles{kMetricsFile, kEvaluationsFile, kSamplesFile, kCompletionsFile, kExpertsFile};
constexpr const char* kReferenceFile = "reference.json";
constexpr const char* kCheckpointsFolder = "checkpoints";

// Syncs the logs to disk. A resume needs their lines up to its step, and those may still be in the page cache of rank
// 0's node.
void sync_logs_in(const Path& output_dir);

// The checkpoints of one output_dir. Other files among them are left alone.
class CheckpointFolders {
 public:
  explicit CheckpointFolders(const Path& output_dir) : folder_(output_dir / kCheckpointsFolder) {}

  Path path(int64_t step) const;
  // The folder in which one generation of workers writes the checkpoint before it is committed.
  Path staging_path(int64_t step, std::string_view generation) const;
  std::vector<int64_t> steps() const;  // newest first
  int64_t bytes() const;               // includes partial checkpoints

  // Returns the entries that are named like a checkpoint but are not one, relative to output_dir.
  std::vector<Path> lookalikes() const;
  // Returns the files that a user has added to that checkpoint's folder, relative to output_dir.
  std::vector<Path> foreign_files_in(int64_t step) const;

  // These never delete a checkpoint to which a user has added files.
  void remove(int64_t step) const;
  void remove_after(int64_t step) const;
  // Keeps the `count` newest checkpoints and that of step `kept_step`. A `count` of 0 keeps all.
  void prune(int64_t count, int64_t kept_step) const;
  // Deletes what interrupted saves and removals have left, except for the saves of the given generation.
  void remove_partial(std::string_view except_generation) const;

 private:
  std::vector<Path> entries() const;

  Path folder_;
};

}  // namespace braid::checkpoint
