#pragma once

#include <optional>
#include <span>
#include <vector>

#include "checkpoint/storage/manifest.h"

// Snapshots are files in /dev/shm, so they outlive the workers that wrote them. A run has a folder there on each node,
// which only its user can enter.
namespace braid::checkpoint {

Path snapshot_folder(const Path& output_dir);

// Of all this user's runs on this node.
std::vector<Path> snapshot_folders();
Path output_dir_of(const Path& snapshot_folder);
// False where this process cannot tell.
bool has_lost_its_output_dir(const Path& snapshot_folder);

// Whether it is there, and this user's alone. Anyone can make a name in /dev/shm, so no other is trusted.
bool is_private_folder(const Path& folder);

// Held while slots are made, or dead ones are used or removed. Nothing if there is no such private folder or, without
// `wait`, another process has the lock.
std::optional<File> lock_snapshot_folder(const Path& folder, bool wait);

// Room for one rank's piece of a snapshot. Its file is locked while this lives, which tells a live slot from a dead
// one.
class Slot {
 public:
  // Takes all the memory now, or throws a RunError: a page that was refused later would be a SIGBUS.
  Slot(const Path& output_dir, std::string_view name, int64_t bytes);
  Slot(const Slot&) = delete;
  ~Slot();

  // Nobody takes the slot for whole from now until it is marked again.
  std::span<char> unmark();
  void mark(CommitMarker mark) const;

  const File& file() const { return file_; }

 private:
  File file_;
  std::span<char> memory_;
};

}  // namespace braid::checkpoint
