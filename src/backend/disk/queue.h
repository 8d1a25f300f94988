#pragma once

#include <cstdint>
#include <memory>

namespace braid::disk {

// Reads and writes in flight, at most one in each of kDiskDepth slots. One thread at a time may use it.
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
  // Waits. The bytes moved, or minus the error's number.
  virtual int64_t finish(int slot) = 0;
};

// A RunError where the build, the kernel or a container's rules have no io_uring.
std::unique_ptr<DiskQueue> ring_queue();

// A request is a thread asleep in a system call, so it takes no core from those that compute.
std::unique_ptr<DiskQueue> thread_queue();

}  // namespace braid::disk
