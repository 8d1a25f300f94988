#pragma once

#include <optional>

#include "base/files.h"
#include "base/json_fwd.h"

// Handles the shared-memory snapshots that a run's dead workers have left on this node. Each function may be
// interrupted and called again, by any number of processes at once, and none touches a live worker's slots.
namespace braid::checkpoint {

// Returns the manifest of the newest snapshot whose shard files are all in the run's snapshot_folder on this node, or
// null if there is none.
Json newest_complete_snapshot(const Path& output_dir);

// Commits the newest complete snapshot to disk, after any older one that was due to be saved there. If other nodes hold
// some of the shard files, the last node to call this commits. Returns the newest step that this call committed.
std::optional<int64_t> rescue_snapshots(const Path& output_dir);

void discard_snapshots(const Path& output_dir);

// Deletes the snapshots of this user's other runs that nobody has restarted. Those that still have an output_dir are
// committed to it first.
void clear_stale_snapshots(const Path& own_output_dir);

}  // namespace braid::checkpoint
