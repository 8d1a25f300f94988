#pragma once

#include <optional>
#include <span>

#include "base/json.h"

// The format is described in docs/checkpoints.md.
namespace braid::checkpoint {

constexpr std::string_view kManifestFile = "manifest.json";

// In a manifest's `run`: the arguments of the pruning that follows its commit.
constexpr const char* kRetentionField = "retention";

// One that this release should be able to read, and cannot. An older one may still be whole.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

DamagedCheckpoint damaged(const Path& folder, std::string_view cause);

// The file beside one rank's piece of a save, which says that the piece is whole. Any process that has every rank's
// can commit the checkpoint.
struct CommitMarker {
  std::string generation;  // new at each start of the workers, whose pieces fit only each other
  int64_t step = 0;
  bool due_on_disk = false;
  std::string metrics_line;  // the step's. A folder whose log lacks it has had another history since
  int rank = 0;
  int ranks = 1;
  bool on_one_node = true;
  std::string file;  // beside this
  std::string hash;
  Json tensors;  // the name, shape, begin and end of each range in the file
  Json run;      // on rank 0

  // Nothing unless it is there and whole.
  static std::optional<CommitMarker> read(const Path& path);
  void write(const Path& path, unsigned permissions = kUsualPermissions) const;
};

inline Path commit_marker_path(Path piece) {
  return piece.replace_extension(".json");
}

// From every rank's mark, in order.
Json manifest_of(std::span<const CommitMarker> marks);

// A DamagedCheckpoint if it does not match its checksum. An InputError if it is a later release's.
Json read_manifest(const Path& folder);

}  // namespace braid::checkpoint
