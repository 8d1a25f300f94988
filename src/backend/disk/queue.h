#pragma once

#include <cstdint>
#include <memory>

namespace braid::disk {

// An asynchronous I/O queue of kDiskDepth slots, each with at most one request in flight. It is not thread-safe.
class DiskQueue {
 public:
  struct Request {
    bool writes;
    int descriptor;
    char* buffer;
    int64_t bytes;
    int64_t offset;
  };

  virtual ~DiskQueue() = default;

  virtual void start(int slot, const Request& request) = 0;
  // Waits for the slot's request. Returns the number of bytes transferred, or -errno.
  virtual int64_t finish(int slot) = 0;
};

// Throws RunError if the build, the Linux kernel or a container's policy does not allow io_uring.
std::unique_ptr<DiskQueue> ring_queue();

// Runs each request on a thread that blocks in a system call, and so takes no core from the compute threads.
std::unique_ptr<DiskQueue> thread_queue();

}  // namespace braid::disk
