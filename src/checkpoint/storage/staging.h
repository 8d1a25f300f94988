#pragma once

#include <functional>

#include "checkpoint/storage/checkpoint_folders.h"
#include "checkpoint/storage/manifest.h"

namespace braid::checkpoint {

// A checkpoint that is being written to disk. Processes add their shard files without coordination, and the one that
// finds every commit marker may commit it. A shard file whose write fails is removed, to free its space.
class Staging {
 public:
  Staging(Path output_dir, std::string_view generation, int64_t step);

  bool has(int rank) const;

  // Writing and marking are separate, so that a caller who waits for `fill` to read its source need not also wait for
  // the sync to disk.
  File write_shard_file(int rank, int64_t bytes, const std::function<void(File&)>& fill) const;
  void mark_shard_file(File& piece, CommitMarker marker) const;
  // Writes and marks a snapshot's shard file. Throws DamagedCheckpoint if it does not match the hash in `marker`.
  void copy_shard_file(const File& snapshot, const CommitMarker& marker) const;

  // Returns false if a rank's shard file is still missing.
  bool commit(int ranks) const;

 private:
  Path piece_path(int rank) const;
  void run_or_remove_piece(int rank, const std::function<void()>& work) const;

  Path output_dir_;
  Path staged_;
  Path committed_;
};

}  // namespace braid::checkpoint
