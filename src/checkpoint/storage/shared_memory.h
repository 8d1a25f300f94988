#pragma once

#include <optional>
#include <span>
#include <vector>

#include "checkpoint/storage/manifest.h"

// Snapshots are files in /dev/shm, so they outlive the workers that wrote them. A run has a folder there on each node,
// which only its user can enter.
namespace braid::checkpoint {

Path snapshot_folder(const Path& output_dir);

// Returns the snapshot folders of all this user's runs on this node.
std::vector<Path> snapshot_folders();
Path output_dir_of(const Path& snapshot_folder);
// Whether the run's output_dir has been deleted. False if this process cannot tell, as from another container.
bool has_lost_its_output_dir(const Path& snapshot_folder);

// Whether the folder exists and only this user can access it. Anyone can create a name in /dev/shm, so no other folder
// is trusted.
bool is_private_folder(const Path& folder);

// Takes the lock that is held while slots are created, or dead slots are read or removed. Returns nullopt if there is
// no such private folder or if, without `wait`, another process has the lock.
std::optional<File> lock_snapshot_folder(const Path& folder, bool wait);

// Shared memory for one rank's shard file of a snapshot. The file is locked while this object lives, which tells a live
// slot from a dead one.
class SnapshotSlot {
 public:
  // Allocates all the memory now, or throws a RunError: a page that was refused later would raise SIGBUS.
  SnapshotSlot(const Path& output_dir, std::string_view name, int64_t bytes);
  SnapshotSlot(const SnapshotSlot&) = delete;
  ~SnapshotSlot();

  // Removes the commit marker and returns the memory to fill. The slot counts as incomplete until `mark` is called.
  std::span<char> unmark();
  void mark(CommitMarker mark) const;

  const File& file() const { return file_; }

 private:
  File file_;
  std::span<char> memory_;
};

}  // namespace braid::checkpoint
