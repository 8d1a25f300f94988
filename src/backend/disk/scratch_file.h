#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "backend/disk/queue.h"
#include "base/files.h"

namespace braid::disk {

// A file with no name, so that it goes with its process, and which bypasses the page cache. One thread may read while
// another writes. Every failure is a RunError that names the folder.
class ScratchFile {
 public:
  // Gets a piece of a transfer in a buffer, and how many of the transfer's bytes come before it.
  using Visit = std::function<void(std::span<char> piece, int64_t before)>;

  // All data passes through `buffers`, which is aligned, and has a multiple of 2 x kDiskDepth blocks.
  ScratchFile(Path folder, std::span<char> buffers);
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile();

  // Takes more of the disk now, so that a full one shows at the start. Returns where those zeros begin, on a block.
  int64_t extend(int64_t bytes);

  void read(int64_t offset, int64_t bytes, const Visit& take);
  // From the start of a block. The rest of the last block is spoilt.
  void write(int64_t offset, int64_t bytes, const Visit& fill);

  int descriptor() const { return descriptor_; }
  // Why it is not io_uring with O_DIRECT, if it is not.
  const std::vector<std::string>& shortcomings() const { return shortcomings_; }

 private:
  struct Direction {
    std::span<char> buffers;
    std::unique_ptr<DiskQueue> queue;
    std::mutex in_use;
  };

  void transfer(Direction& direction, int64_t offset, int64_t bytes, const Visit& visit);
  [[noreturn]] void fail(std::string_view action, std::string_view cause) const;

  Path folder_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  Direction reads_;
  Direction writes_;
  std::vector<std::string> shortcomings_;
};

}  // namespace braid::disk
