#pragma once

#include <array>
#include <vector>

#include "base/files.h"

namespace braid::checkpoint {

// In output_dir.
constexpr const char* kRecordFile = "run.json";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kEvaluationsFile = "eval.jsonl";
constexpr const char* kSamplesFile = "samples.jsonl";
constexpr const char* kCompletionsFile = "completions.jsonl";
constexpr const char* kExpertsFile = "experts.jsonl";
// Each line of these has a step.
constexpr std::array kLogFiles{kMetricsFile, kEvaluationsFile, kSamplesFile, kCompletionsFile, kExpertsFile};
constexpr const char* kReferenceFile = "reference.json";
constexpr const char* kCheckpointsFolder = "checkpoints";

// A resume keeps their lines up to its step, and must find them. They wait in the cache of rank 0's node.
void sync_logs_in(const Path& output_dir);

// The checkpoints of one output_dir. Whatever else lies among them is left alone.
class CheckpointFolders {
 public:
  explicit CheckpointFolders(const Path& output_dir) : folder_(output_dir / kCheckpointsFolder) {}

  Path path(int64_t step) const;
  // Where a generation of workers writes it, before it is committed.
  Path staging_path(int64_t step, std::string_view generation) const;
  std::vector<int64_t> steps() const;  // newest first
  int64_t bytes() const;               // of those that are partial too

  // What has a checkpoint's name and is none, relative to output_dir.
  std::vector<Path> lookalikes() const;
  // What somebody has put in that checkpoint's folder, relative to output_dir.
  std::vector<Path> additions_to(int64_t step) const;

  // These leave a checkpoint that has additions.
  void remove(int64_t step) const;
  void remove_after(int64_t step) const;
  // Keeps `also`, and the `count` newest or, for 0, all.
  void prune(int64_t count, int64_t also) const;
  // What saves and removals that were cut short have left.
  void remove_partial(std::string_view but_of_generation) const;

 private:
  std::vector<Path> entries() const;

  Path folder_;
};

}  // namespace braid::checkpoint
