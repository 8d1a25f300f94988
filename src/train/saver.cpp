#include "train/saver.h"

#include <random>

#include "backend/comm/messages.h"
#include "base/hash.h"
#include "base/log.h"
#include "checkpoint/storage/leftovers.h"
#include "checkpoint/storage/points.h"

namespace braid::train {
namespace {

// Adds its lifetime to a total.
class Stopwatch {
 public:
  explicit Stopwatch(double& seconds) : seconds_(seconds) {}
  Stopwatch(const Stopwatch&) = delete;
  ~Stopwatch() { seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  double& seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Streams the image to `sink`, and returns its hash.
std::string copy_out(const checkpoint::SafetensorsImage& image, const char* halfway_point,
                     const checkpoint::ByteSink& sink) {
  Hash hash;
  int64_t done = 0;
  image.produce([&](std::string_view next) {
    sink(next);
    hash.add(next);
    const int64_t before = done;
    done += std::ssize(next);
    if (before < image.bytes() / 2 && done >= image.bytes() / 2) checkpoint::fault_point(halfway_point);
  });
  return hash.hex();
}

}  // namespace

Saver::Saver(const engine::ParamStore& store, comm::World& world, c10::Device device, const RunFolder& folder,
             int64_t checkpoints_kept)
    : world_(world),
      output_dir_(folder.stable_path()),
      given_name_(folder.path()),
      checkpoints_(output_dir_),
      checkpoints_kept_(checkpoints_kept),
      shard_(checkpoint::shard_file_of_rank(store, world)),
      generation_(comm::broadcast(world.everyone(), fmt::format("{:08x}", std::random_device()()))),
      copier_(device) {}

Saver::~Saver() {
  no_more_markers_ = true;
}

void Saver::start(int slots, int64_t kept_step) {
  started_ = writer_.push([this, slots, kept_step] {
    // The run may have resumed straight from the snapshots, so they are written to disk before they are discarded.
    checkpoint::rescue_snapshots(output_dir_);
    checkpoint::discard_snapshots(output_dir_);
    if (world_.is_first()) {
      checkpoints_.remove_partial(generation_);
      checkpoints_.prune(checkpoints_kept_, kept_step);
    }
    checkpoint::clear_stale_snapshots(output_dir_);
    allocate_slots(slots);
  });
}

void Saver::wait_until_started() {
  attribute_failure([&] { started_.wait(); });
}

void Saver::start_without_saves() {
  if (world_.is_first()) checkpoints_.remove_partial(generation_);
}

void Saver::ensure_slot() {
  wait_until_started();
  why_no_slots_.reset();
  if (slots_.empty()) allocate_slots(1);
  slots_agreed_ = false;
}

void Saver::allocate_slots(int count) {
  try {
    for (int index = 0; index < count; ++index)
      slots_.emplace_back(given_name_, fmt::format("{}-rank-{:05}-{}", generation_, world_.rank(), index),
                          shard_.image.bytes());
  } catch (const RunError& error) {
    why_no_slots_ = error.what();
    release();
  }
}

// A snapshot needs every rank's shard, so if one rank has no slots, no rank uses any.
void Saver::agree_on_slots() {
  wait_until_started();
  for (const Json& reason : comm::all_gather(world_.everyone(), why_no_slots_ ? Json(*why_no_slots_) : Json())) {
    if (reason.is_null()) continue;
    log::warn("snapshots go straight to disk, for lack of shared memory: {}", reason.get<std::string>());
    return release();
  }
}

void Saver::release() {
  slots_.clear();
  checkpoint::discard_snapshots(given_name_);
}

void Saver::save(SaveRequest request) {
  wait_for_copy();
  const Stopwatch blocked(blocked_seconds_);
  ++saves_;
  if (!slots_agreed_) {
    slots_agreed_ = true;
    agree_on_slots();
  }
  const bool to_disk = request.due_on_disk || request.is_overdue || slots_.empty();
  if (to_disk) wait_for_disk();
  if (world_.is_first()) request.run[checkpoint::kRetentionField] = {checkpoints_kept_, request.kept_step};
  const auto marker = std::make_shared<checkpoint::CommitMarker>(
      checkpoint::CommitMarker{.generation = generation_,
                               .step = request.step,
                               .due_on_disk = to_disk,
                               .metrics_line = std::move(request.metrics_line),
                               .rank = world_.rank(),
                               .ranks = world_.size(),
                               .on_one_node = world_.ranks_on_own_node() == world_.size(),
                               .run = std::move(request.run)});
  if (slots_.empty()) {
    save_straight_to_disk(marker);
  } else {
    save_through(free_slot(), marker);
  }
  if (!to_disk) return;
  step_in_flight_ = request.step;
  no_more_markers_ = false;
  if (!world_.is_first()) return;
  committed_ = push(writer_, request.step,
                    [this, step = request.step, is_temporary = !request.due_on_disk, kept_step = request.kept_step] {
                      commit(step, is_temporary, kept_step);
                    });
}

// The slots alternate, so that the previous snapshot stays intact. A slot that is due on disk is skipped until it is
// committed, since recovery can find that save only through its commit markers.
checkpoint::SnapshotSlot& Saver::free_slot() {
  checkpoint::SnapshotSlot& older = newest_slot_ == &slots_.front() ? slots_.back() : slots_.front();
  if (&older != slot_in_flight_ || !step_in_flight_) return older;
  refresh_nfs_lookup(checkpoints_.path(*step_in_flight_));
  if (std::filesystem::exists(checkpoints_.path(*step_in_flight_))) return older;
  expect(slots_.size() > 1, "a lone slot is only for saves that have waited for the disk");
  return &older == &slots_.front() ? slots_.back() : slots_.front();
}

void Saver::save_through(checkpoint::SnapshotSlot& slot, const std::shared_ptr<checkpoint::CommitMarker>& marker) {
  newest_slot_ = &slot;
  copied_ = push(copier_, marker->step, [this, &slot, marker] {
    char* next = slot.unmark().data();
    marker->tensors = shard_.tensors;
    marker->hash = copy_out(shard_.image, "slot half filled",
                            [&](std::string_view bytes) { next = std::ranges::copy(bytes, next).out; });
    // Other nodes look for the step's line in the metrics log before they recover their shards.
    if (marker->rank == 0 && !marker->on_one_node) checkpoint::sync_logs_in(output_dir_);
    slot.mark(*marker);
  });
  if (!marker->due_on_disk) return;
  slot_in_flight_ = &slot;
  staged_ = push(writer_, marker->step, [this, &slot, marker, copied = copied_] {
    copied.wait();
    checkpoint::Staging(output_dir_, generation_, marker->step).copy_shard_file(slot.file(), *marker);
  });
}

void Saver::save_straight_to_disk(const std::shared_ptr<checkpoint::CommitMarker>& marker) {
  const checkpoint::Staging staging(output_dir_, generation_, marker->step);
  const auto file = std::make_shared<std::optional<File>>();
  copied_ = push(copier_, marker->step, [this, staging, file, marker] {
    marker->tensors = shard_.tensors;
    file->emplace(staging.write_shard_file(marker->rank, shard_.image.bytes(), [&](File& into) {
      marker->hash = copy_out(shard_.image, "piece half written", [&](std::string_view bytes) { into.write(bytes); });
    }));
  });
  staged_ = push(writer_, marker->step, [staging, file, marker, copied = copied_] {
    copied.wait();
    staging.mark_shard_file(file->value(), *marker);
  });
}

// Polls for the other ranks' commit markers instead of using a collective, since they may be in the middle of a step.
void Saver::commit(int64_t step, bool is_temporary, int64_t kept_step) {
  const checkpoint::Staging staging(output_dir_, generation_, step);
  constexpr std::chrono::milliseconds kLongestPause{100};
  for (std::chrono::milliseconds pause{1};; pause = std::min(2 * pause, kLongestPause)) {
    const bool is_last_poll = no_more_markers_;
    if (staging.commit(world_.size())) break;
    if (is_last_poll)
      throw RunError("{}: a rank's shard file is missing", checkpoints_.staging_path(step, generation_));
    std::this_thread::sleep_for(pause);
  }
  const std::optional<int64_t> replaced = temporary_step_;
  temporary_step_ = is_temporary ? std::optional(step) : std::nullopt;
  if (replaced) checkpoints_.remove(*replaced);
  if (!is_temporary) checkpoints_.prune(checkpoints_kept_, kept_step);
}

void Saver::wait_for_copy() {
  wait_for_copy_alone();
  // Called only to rethrow a failure on the writer's stream, so that it ends the run now.
  attribute_failure([&] { started_.is_passed(); });
}

void Saver::wait_for_copy_alone() {
  const Stopwatch blocked(blocked_seconds_);
  attribute_failure([&] { copied_.wait(); });
}

// Rank 0 waits for the commit only once it knows that no rank has failed to write.
void Saver::wait_for_disk() {
  if (!step_in_flight_) return;
  step_in_flight_.reset();
  attribute_failure([&] { staged_.wait(); });
  comm::barrier(world_.everyone());
  no_more_markers_ = true;
  attribute_failure([&] { committed_.wait(); });
  comm::barrier(world_.everyone());
}

void Saver::finish() {
  wait_until_started();
  attribute_failure([&] { copied_.wait(); });
  wait_for_disk();
}

Json Saver::stats() const {
  return {{"saves", saves_}, {"blocked_seconds", blocked_seconds_}};
}

ops::Stream::Fence Saver::push(ops::Stream& stream, int64_t step, std::function<void()> task) {
  return stream.push([this, step, task = std::move(task)] {
    try {
      task();
    } catch (const std::exception&) {
      failed_step_ = step;
      throw;
    }
  });
}

// The training loop has moved on by the time a save fails, so this sets the logged stage back to that save.
void Saver::attribute_failure(const std::function<void()>& wait) const {
  try {
    wait();
  } catch (const std::exception&) {
    if (failed_step_ > 0) log::enter_stage(fmt::format("saving step {}", failed_step_.load()));
    throw;
  }
}

}  // namespace braid::train
