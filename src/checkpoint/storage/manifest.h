#pragma once

#include <optional>
#include <span>

#include "base/json.h"

// The format is described in docs/checkpoints.md.
namespace braid::checkpoint {

constexpr std::string_view kManifestFile = "manifest.json";

// The key in a manifest's `run` that holds the arguments for pruning after the commit.
constexpr const char* kRetentionField = "retention";

// Thrown for a checkpoint that this release should be able to read but cannot. An older one may still be intact.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

DamagedCheckpoint damaged(const Path& folder, std::string_view cause);

// The file beside one rank's shard file, which says that the shard file is complete. Any process that finds every
// rank's marker can commit the checkpoint.
struct CommitMarker {
  std::string generation;  // new at each start of the workers; shard files of different generations do not mix
  int64_t step = 0;
  bool due_on_disk = false;
  std::string metrics_line;  // this step's line of the metrics log. If the log lacks it, the run has since diverged
  int rank = 0;
  int ranks = 1;
  bool on_one_node = true;
  std::string file;  // the shard file's name, in the same folder
  std::string hash;
  Json tensors;  // the name, shape, begin and end of each range in the file
  Json run;      // set on rank 0 only

  // Returns nullopt if the file is missing or damaged.
  static std::optional<CommitMarker> read(const Path& path);
  void write(const Path& path, unsigned permissions = kUsualPermissions) const;
};

inline Path commit_marker_path(Path piece) {
  return piece.replace_extension(".json");
}

// Builds the manifest from every rank's commit marker, in rank order.
Json manifest_of(std::span<const CommitMarker> markers);

// Throws DamagedCheckpoint if the manifest is missing or fails its checksum, and InputError if a later release wrote
// it.
Json read_manifest(const Path& folder);

}  // namespace braid::checkpoint
