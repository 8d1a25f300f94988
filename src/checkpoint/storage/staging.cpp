#include "checkpoint/storage/staging.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/hash.h"
#include "base/log.h"
#include "base/specs/buffers.h"
#include "checkpoint/storage/points.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

// A sync waits for all cached writes to the disk, and restarted workers sync before they train. So a copy keeps its
// backlog small.
constexpr int64_t kBytesBetweenSyncs = 64 << 20;

struct alignas(kDiskBlock) CopyBuffer : std::array<char, kStagedElements * sizeof(float)> {};

}  // namespace

Staging::Staging(Path output_dir, std::string_view generation, int64_t step)
    : output_dir_(std::move(output_dir)),
      staged_(CheckpointFolders(output_dir_).staging_path(step, generation)),
      committed_(CheckpointFolders(output_dir_).path(step)) {}

Path Staging::piece_path(int rank) const {
  return staged_ / fmt::format("rank-{:05}.safetensors", rank);
}

bool Staging::has(int rank) const {
  return fs::exists(commit_marker_path(piece_path(rank)));
}

// Runs `work`, and removes the rank's files if it throws. The folder stays for the next start to clear: a slower rank
// that found it gone would report that, and its error might hide the real cause.
void Staging::run_or_remove_piece(int rank, const std::function<void()>& work) const {
  try {
    work();
  } catch (const std::exception&) {
    std::error_code ignored;
    for (const Path& file : {commit_marker_path(piece_path(rank)), piece_path(rank)}) fs::remove(file, ignored);
    throw;
  }
}

File Staging::write_shard_file(int rank, int64_t bytes, const std::function<void(File&)>& fill) const {
  std::error_code error;
  if (!fs::create_directories(staged_, error) && error)
    throw RunError("{}: cannot be made: {}", staged_, error.message());
  refresh_nfs_lookup(staged_);
  File piece(piece_path(rank), File::Mode::create);
  run_or_remove_piece(rank, [&] {
    check_room_for(piece.path(), bytes);
    fault_point("piece begun");
    fill(piece);
  });
  fault_point("piece written");
  return piece;
}

void Staging::mark_shard_file(File& piece, CommitMarker marker) const {
  run_or_remove_piece(marker.rank, [&] {
    piece.sync();
    if (marker.rank == 0) sync_logs_in(output_dir_);
    fault_point("piece synced");
    marker.file = piece.path().filename();
    marker.write(commit_marker_path(piece.path()));
  });
  fault_point("piece marked");
}

void Staging::copy_shard_file(const File& snapshot, const CommitMarker& marker) const {
  const int64_t bytes = snapshot.size();
  File piece = write_shard_file(marker.rank, bytes, [&](File& into) {
    // The page cache would hold a third copy, made by a CPU core that training needs.
    into.bypass_cache();
    const auto buffer = std::make_unique_for_overwrite<CopyBuffer>();
    Hash hash;
    for (int64_t done = 0; done < bytes; done += std::ssize(*buffer)) {
      const std::string_view chunk(buffer->data(), std::min(std::ssize(*buffer), bytes - done));
      snapshot.read_at(done, buffer->data(), std::ssize(chunk));
      hash.add(chunk);
      into.write(chunk);
      if (done > 0 && done % kBytesBetweenSyncs == 0) into.sync();
    }
    if (hash.hex() != marker.hash) throw DamagedCheckpoint("{} does not match its checksum", snapshot.path());
  });
  mark_shard_file(piece, marker);
}

bool Staging::commit(int ranks) const {
  refresh_nfs_lookup(piece_path(0));
  const auto is_commit_marker = [](const Path& entry) {
    return entry == commit_marker_path(entry) && entry.filename() != kManifestFile;
  };
  if (std::ranges::count_if(entries_of(staged_), is_commit_marker) < ranks) return false;
  // The lock is needed because two nodes' supervisors may both have found the checkpoint complete.
  File commit_lock(commit_marker_path(piece_path(0)), File::Mode::append);
  commit_lock.lock(true);
  if (!fs::exists(staged_)) return true;

  std::vector<CommitMarker> markers;
  for (int rank = 0; rank < ranks; ++rank) {
    std::optional<CommitMarker> marker = CommitMarker::read(commit_marker_path(piece_path(rank)));
    if (!marker) throw DamagedCheckpoint("{} does not match its checksum", commit_marker_path(piece_path(rank)));
    markers.push_back(std::move(*marker));
  }
  write_json(staged_ / kManifestFile, manifest_of(markers));
  fault_point("manifest written");
  commit_rename(staged_, committed_);
  fault_point("committed");
  for (const CommitMarker& marker : markers) fs::remove(commit_marker_path(committed_ / marker.file));
  return true;
}

}  // namespace braid::checkpoint
