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
  bool due_on_disk = false;  // or only a snapshot
  int64_t kept_step = 0;     // a checkpoint that is not to be pruned
  std::string metrics_line;
  Json run;
  bool is_overdue = false;  // it goes to disk, and stays only until the next checkpoint is there
};

// Saves beside the training loop. One lane copies this rank's piece to a slot of shared memory, or with none to its
// file, while the next step computes. Another takes it to disk from there, and on rank 0 commits and prunes.
//
// Every rank makes the same calls in the same order. A lane's failure is thrown by the next call.
class Saver {
 public:
  Saver(const engine::ParamStore& store, comm::World& world, c10::Device device, const RunFolder& folder,
        int64_t checkpoints_kept);
  Saver(const Saver&) = delete;
  ~Saver();

  // In the background: settles what earlier workers left, and then takes the slots.
  void start(int slots, int64_t kept_step);
  void wait_until_started();
  // In place of start(), for a run that has only its export left. Its snapshot then needs no room on the disk.
  void start_without_saves();
  // Makes the next save pass through shared memory, so that it survives a disk that refuses it.
  void take_slot_unless_it_has_one();

  // The state must stay as it is until wait_for_copy() has returned.
  void save(SaveRequest request);
  void wait_for_copy();

  // Until all that was due on disk is committed.
  void finish();
  // Gives the shared memory back.
  void release();

  // Once it has saved.
  bool has_slots() const { return !slots_.empty(); }
  int64_t piece_bytes() const { return piece_.image.bytes(); }
  // For run.json.
  Json figures() const;

 private:
  void take_slots(int count);
  void agree_on_slots();
  checkpoint::Slot& free_slot();
  void save_through(checkpoint::Slot& slot, const std::shared_ptr<checkpoint::CommitMarker>& mark);
  void save_straight_to_disk(const std::shared_ptr<checkpoint::CommitMarker>& mark);
  void commit(int64_t step, bool stands_in, int64_t kept_step);
  void wait_for_disk();
  ops::Stream::Fence push(ops::Stream& stream, int64_t step, std::function<void()> task);
  void naming_failed_save(const std::function<void()>& wait) const;

  comm::World& world_;
  Path output_dir_;
  Path given_name_;  // of output_dir, which is what its snapshots are found by
  checkpoint::CheckpointFolders checkpoints_;
  int64_t checkpoints_kept_;
  checkpoint::CheckpointPiece piece_;
  std::string generation_;

  std::deque<checkpoint::Slot> slots_;
  std::optional<std::string> why_no_slots_;
  bool agreed_ = false;
  const checkpoint::Slot* newest_ = nullptr;
  const checkpoint::Slot* on_its_way_to_disk_ = nullptr;
  std::optional<int64_t> step_in_flight_;
  std::optional<int64_t>
      stand_in_;  // a checkpoint that is on disk only for lack of shared memory, or for being overdue

  int64_t saves_ = 0;
  double blocked_seconds_ = 0;
  std::atomic<int64_t> failed_step_ = 0;
  std::atomic<bool> no_more_marks_ = false;
  ops::Stream::Fence started_;
  ops::Stream::Fence copied_;
  ops::Stream::Fence staged_;
  ops::Stream::Fence committed_;
  // Last, so that they end before all that their tasks use.
  ops::Stream copier_;
  ops::Stream writer_;
};

}  // namespace braid::train
