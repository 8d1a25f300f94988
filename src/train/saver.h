#pragma once

#include <atomic>
#include <deque>

#include "checkpoint/checkpoint.h"
#include "checkpoint/storage/shared_memory.h"
#include "checkpoint/storage/staging.h"
#include "train/run_folder.h"

namespace braid::train {

struct SaveRequest {
  int64_t step = 0;
  bool due_on_disk = false;  // false for a snapshot, which only needs to reach shared memory
  int64_t kept_step = 0;     // a checkpoint that is not to be pruned
  std::string metrics_line;
  Json run;
  bool is_overdue = false;  // forced by save_interval: goes to disk, and is removed after the next checkpoint
};

// Saves checkpoints asynchronously. While the next step computes, one stream copies this rank's shard to a
// shared-memory slot, or straight to its file if there are no slots. A second stream writes it from the slot to disk,
// and on rank 0 commits and prunes checkpoints.
//
// Every rank makes the same calls in the same order. A failure on either stream is thrown by the next call.
class Saver {
 public:
  Saver(const engine::ParamStore& store, comm::World& world, c10::Device device, const RunFolder& folder,
        int64_t checkpoints_kept);
  Saver(const Saver&) = delete;
  ~Saver();

  // In the background, commits or discards what earlier workers left, and then allocates the slots.
  void start(int slots, int64_t kept_step);
  void wait_until_started();
  // Replaces start() for a run that has only its export left. Its snapshot then needs no disk space.
  void start_without_saves();
  // Makes the next save pass through shared memory, so that it survives a disk that refuses it.
  void ensure_slot();

  // The weights and optimizer state must not change until wait_for_copy() has returned.
  void save(SaveRequest request);
  void wait_for_copy();
  // The same, but it does not report a failed write to disk, which finish() does.
  void wait_for_copy_alone();

  // Waits until every save that was due on disk is committed.
  void finish();
  // Frees the shared memory.
  void release();

  // Valid only after the first save.
  bool has_slots() const { return !slots_.empty(); }
  int64_t shard_bytes() const { return shard_.image.bytes(); }
  // For run.json.
  Json stats() const;

 private:
  void allocate_slots(int count);
  void agree_on_slots();
  checkpoint::SnapshotSlot& free_slot();
  void save_through(checkpoint::SnapshotSlot& slot, const std::shared_ptr<checkpoint::CommitMarker>& marker);
  void save_straight_to_disk(const std::shared_ptr<checkpoint::CommitMarker>& marker);
  void commit(int64_t step, bool is_temporary, int64_t kept_step);
  void wait_for_disk();
  ops::Stream::Fence push(ops::Stream& stream, int64_t step, std::function<void()> task);
  void attribute_failure(const std::function<void()>& wait) const;

  comm::World& world_;
  Path output_dir_;
  Path given_name_;  // output_dir as the user named it, which is the key of its snapshots
  checkpoint::CheckpointFolders checkpoints_;
  int64_t checkpoints_kept_;
  checkpoint::ShardFile shard_;
  std::string generation_;

  std::deque<checkpoint::SnapshotSlot> slots_;
  std::optional<std::string> why_no_slots_;
  bool slots_agreed_ = false;
  const checkpoint::SnapshotSlot* newest_slot_ = nullptr;
  const checkpoint::SnapshotSlot* slot_in_flight_ = nullptr;
  std::optional<int64_t> step_in_flight_;
  // A checkpoint that is on disk only for lack of shared memory or because it was overdue. The next one replaces it.
  std::optional<int64_t> temporary_step_;

  int64_t saves_ = 0;
  double blocked_seconds_ = 0;
  std::atomic<int64_t> failed_step_ = 0;
  std::atomic<bool> no_more_markers_ = false;
  ops::Stream::Fence started_;
  ops::Stream::Fence copied_;
  ops::Stream::Fence staged_;
  ops::Stream::Fence committed_;
  // The streams are declared last, so that they are destroyed before anything that their tasks use.
  ops::Stream copier_;
  ops::Stream writer_;
};

}  // namespace braid::train
