#pragma once

#include <functional>

#include "checkpoint/storage/checkpoint_folders.h"
#include "checkpoint/storage/manifest.h"

namespace braid::checkpoint {

// A checkpoint on its way to disk. Processes add their pieces with no word to each other, and the one that finds every
// mark there may commit it. A piece whose write fails is removed, to give its space back.
class Staging {
 public:
  Staging(Path output_dir, std::string_view generation, int64_t step);

  bool has(int rank) const;

  // In two parts, so that whoever waits for `fill` to have read its source need not wait for the disk too.
  File write_piece(int rank, int64_t bytes, const std::function<void(File&)>& fill) const;
  void mark_piece(File& piece, CommitMarker mark) const;
  // Both, for a snapshot's piece. A DamagedCheckpoint if it does not match its mark.
  void copy_piece(const File& snapshot, const CommitMarker& mark) const;

  // False while a piece is missing.
  bool commit(int ranks) const;

 private:
  Path piece_path(int rank) const;
  void withdrawing_on_failure(int rank, const std::function<void()>& work) const;

  Path output_dir_;
  Path staged_;
  Path committed_;
};

}  // namespace braid::checkpoint
