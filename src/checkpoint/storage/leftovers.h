#pragma once

#include <optional>

#include "base/files.h"
#include "base/json_fwd.h"

// The snapshots that a run's dead workers have left on this node. Each of these may be cut short and called again, by
// any number of processes at once, and none touches a live worker's slots.
namespace braid::checkpoint {

// The manifest of the newest whose every piece is here, as files in the run's snapshot_folder. Null if there is none.
Json newest_whole_snapshot(const Path& output_dir);

// Commits the newest whole snapshot, and before it one that was due on disk. Where other nodes have some of the pieces,
// the last node to call this does. Returns the newest step that this call committed.
std::optional<int64_t> rescue_snapshots(const Path& output_dir);

void discard_snapshots(const Path& output_dir);

// Of this user's other runs, which nobody has started again. Those that still have an output_dir are rescued first.
void clear_stale_snapshots(const Path& own_output_dir);

}  // namespace braid::checkpoint
