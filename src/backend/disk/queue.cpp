#include "backend/disk/queue.h"

#include <array>
#include <cstring>
#include <future>
#include <optional>
#include <utility>

#include <unistd.h>
#ifdef BRAID_URING
#include <liburing.h>
#endif

#include "base/error.h"
#include "base/specs/buffers.h"

namespace braid::disk {
namespace {

class ThreadQueue final : public DiskQueue {
 public:
  void start(int slot, const Request& request) override {
    results_[slot] = std::async(std::launch::async, [request]() -> int64_t {
      const auto& [writes, descriptor, buffer, bytes, offset] = request;
      const ssize_t moved = TEMP_FAILURE_RETRY(writes ? pwrite(descriptor, buffer, bytes, offset)
                                                      : pread(descriptor, buffer, bytes, offset));
      return moved < 0 ? -errno : moved;
    });
  }

  int64_t finish(int slot) override { return results_[slot].get(); }

 private:
  std::array<std::future<int64_t>, kDiskDepth> results_;
};

#ifdef BRAID_URING
class RingQueue final : public DiskQueue {
 public:
  RingQueue() {
    check(io_uring_queue_init(kDiskDepth, &ring_, 0));
    // Before Linux 5.6, io_uring has no plain read and write operations.
    if ((ring_.features & IORING_FEAT_RW_CUR_POS) != 0) return;
    io_uring_queue_exit(&ring_);
    check(-ENOSYS);
  }
  RingQueue(const RingQueue&) = delete;
  ~RingQueue() override { io_uring_queue_exit(&ring_); }

  void start(int slot, const Request& request) override {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    io_uring_prep_rw(request.writes ? IORING_OP_WRITE : IORING_OP_READ, entry, request.descriptor, request.buffer,
                     request.bytes, request.offset);
    io_uring_sqe_set_data64(entry, slot);
    check(io_uring_submit(&ring_));
  }

  int64_t finish(int slot) override {
    while (!results_[slot]) {
      io_uring_cqe* completion = nullptr;
      const int status = io_uring_wait_cqe(&ring_, &completion);
      if (status == -EINTR) continue;
      check(status);
      results_[completion->user_data] = completion->res;
      io_uring_cqe_seen(&ring_, completion);
    }
    return *std::exchange(results_[slot], std::nullopt);
  }

 private:
  static void check(int status) {
    if (status < 0) throw RunError("io_uring: {}", std::strerror(-status));
  }

  io_uring ring_{};
  std::array<std::optional<int64_t>, kDiskDepth> results_;
};
#endif

}  // namespace

std::unique_ptr<DiskQueue> ring_queue() {
#ifdef BRAID_URING
  return std::make_unique<RingQueue>();
#else
  throw RunError("this build has no io_uring");
#endif
}

std::unique_ptr<DiskQueue> thread_queue() {
  return std::make_unique<ThreadQueue>();
}

}  // namespace braid::disk
