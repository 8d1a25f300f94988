#include "checkpoint/storage/leftovers.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "checkpoint/storage/shared_memory.h"
#include "checkpoint/storage/staging.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

// Until this much time has passed, a launcher may be about to restart the run.
constexpr std::chrono::minutes kStaleAfter{10};

// The commit markers of a snapshot's shard files on this node, sorted by rank.
using Snapshot = std::vector<CommitMarker>;

// Returns the snapshots that match the run's metrics log, newest first.
std::vector<Snapshot> snapshots_in(const Path& folder, const Path& output_dir) {
  std::map<std::pair<int64_t, std::string>, Snapshot, std::greater<>> by_save;
  for (const Path& entry : entries_of(folder)) {
    if (entry != commit_marker_path(entry)) continue;
    std::optional<CommitMarker> marker = CommitMarker::read(entry);
    if (marker) by_save[{marker->step, marker->generation}].push_back(std::move(*marker));
  }
  if (by_save.empty() || !fs::exists(output_dir / kMetricsFile)) return {};
  const std::string metrics = read_file(output_dir / kMetricsFile);
  std::vector<Snapshot> snapshots;
  for (auto& [save, markers] : by_save) {
    std::ranges::sort(markers, {}, &CommitMarker::rank);
    if (metrics.find(markers[0].metrics_line) != std::string::npos) snapshots.push_back(std::move(markers));
  }
  return snapshots;
}

// Opens and locks a slot. Returns nullopt if it is gone or its worker is still alive.
std::optional<File> open_dead_slot(const Path& path) {
  std::optional<File> slot = open_if_there(path);
  if (slot && !slot->lock(false)) slot.reset();
  return slot;
}

bool rescue(const Snapshot& snapshot, const Path& folder, const Path& output_dir) {
  const CommitMarker& first = snapshot[0];
  const Staging staging(output_dir, first.generation, first.step);
  for (int rank = 0; first.on_one_node && rank < first.ranks; ++rank) {
    if (!std::ranges::binary_search(snapshot, rank, {}, &CommitMarker::rank) && !staging.has(rank)) return false;
  }
  for (const CommitMarker& marker : snapshot) {
    const std::optional<File> slot = open_dead_slot(folder / marker.file);
    // The marker is read again, since the worker may have been refilling the slot until it died a moment ago.
    const std::optional<CommitMarker> now = slot ? CommitMarker::read(commit_marker_path(slot->path())) : std::nullopt;
    if (now && now->step == marker.step && !staging.has(marker.rank)) staging.copy_shard_file(*slot, marker);
  }
  return staging.commit(first.ranks);
}

// Prunes by the retention settings in the newest checkpoint. The disk may have room for only one more checkpoint than
// is kept.
void prune_by_newest_retention(const CheckpointFolders& checkpoints) try {
  const std::vector<int64_t> steps = checkpoints.steps();
  if (steps.empty()) return;
  const Json retention = read_manifest(checkpoints.path(steps[0]))["run"][kRetentionField];
  if (retention.is_array()) checkpoints.prune(retention[0], retention[1]);
} catch (const DamagedCheckpoint&) {
  // The newest checkpoint is damaged, so the older ones are needed. A resume will report the damage.
  return;
}

std::optional<int64_t> rescue_all(const Path& folder, const Path& output_dir) {
  const CheckpointFolders checkpoints(output_dir);
  std::vector<Snapshot> snapshots = snapshots_in(folder, output_dir);
  std::ranges::stable_partition(snapshots, [](const Snapshot& snapshot) { return snapshot[0].due_on_disk; });
  std::optional<int64_t> committed;
  for (const Snapshot& snapshot : snapshots) {
    const int64_t step = snapshot[0].step;
    if (const auto on_disk = checkpoints.steps(); !on_disk.empty() && on_disk[0] >= step) continue;
    try {
      prune_by_newest_retention(checkpoints);
      if (rescue(snapshot, folder, output_dir)) committed = step;
    } catch (const DamagedCheckpoint& damage) {
      log::warn("the snapshot of step {} is damaged: {}", step, damage.what());
    } catch (const std::exception&) {
      // Another node may have renamed the folder that this was looking at.
      if (!fs::exists(checkpoints.path(step))) throw;
    }
  }
  if (committed) prune_by_newest_retention(checkpoints);
  return committed;
}

bool is_slot(const Path& entry) {
  return entry.extension() == ".safetensors";
}

bool has_live_slot(const Path& folder) {
  return std::ranges::any_of(entries_of(folder),
                             [](const Path& entry) { return is_slot(entry) && !open_dead_slot(entry); });
}

void discard_dead_slots(const Path& folder) {
  for (const Path& entry : entries_of(folder)) {
    if (!is_slot(entry) || !open_dead_slot(entry)) continue;
    for (const Path& file : {commit_marker_path(entry), partial_path(commit_marker_path(entry)), entry})
      fs::remove(file);
  }
  if (!has_live_slot(folder)) fs::remove_all(folder);
}

void clear_if_stale(const Path& folder) {
  const std::optional<File> folder_lock = lock_snapshot_folder(folder, false);
  if (!folder_lock || has_live_slot(folder)) return;
  const bool is_fresh = fs::file_time_type::clock::now() - fs::last_write_time(folder) < kStaleAfter;
  if (is_fresh && !has_lost_its_output_dir(folder)) return;
  const Path output_dir = output_dir_of(folder);
  if (const auto step = rescue_all(folder, output_dir))
    log::note("A dead run had left step {} in shared memory. It is now in {}.", *step, output_dir);
  discard_dead_slots(folder);
}

}  // namespace

Json newest_complete_snapshot(const Path& output_dir) {
  const Path folder = snapshot_folder(output_dir);
  if (!is_private_folder(folder)) return nullptr;
  for (const Snapshot& snapshot : snapshots_in(folder, output_dir)) {
    if (std::ssize(snapshot) == snapshot[0].ranks) return manifest_of(snapshot);
  }
  return nullptr;
}

std::optional<int64_t> rescue_snapshots(const Path& output_dir) {
  const std::optional<File> folder_lock = lock_snapshot_folder(snapshot_folder(output_dir), true);
  return folder_lock ? rescue_all(folder_lock->path(), output_dir) : std::nullopt;
}

void discard_snapshots(const Path& output_dir) {
  if (const std::optional<File> folder_lock = lock_snapshot_folder(snapshot_folder(output_dir), true))
    discard_dead_slots(folder_lock->path());
}

void clear_stale_snapshots(const Path& own_output_dir) {
  for (const Path& folder : snapshot_folders()) {
    try {
      if (folder != snapshot_folder(own_output_dir)) clear_if_stale(folder);
    } catch (const std::exception& error) {
      log::warn("another run's snapshots stay in {}: {}", folder, error.what());
    }
  }
}

}  // namespace braid::checkpoint
