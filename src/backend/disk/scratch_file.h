#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "backend/disk/queue.h"
#include "base/files.h"

namespace braid::disk {

// An unlinked file, which disappears with its process and bypasses the page cache. One thread may read while another
// writes. Every failure throws a RunError that names the folder.
class ScratchFile {
 public:
  // Called for each chunk of a transfer, with its staging buffer and its byte offset within the transfer.
  using Visit = std::function<void(std::span<char> chunk, int64_t chunk_offset)>;

  // All data is staged in `buffers`, which must be aligned and hold a multiple of 2 x kDiskDepth disk blocks.
  ScratchFile(Path folder, std::span<char> buffers);
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile();

  // Allocates more of the file now, so that a full disk fails at the start. Returns the block-aligned offset of the new
  // range, which reads as zeros.
  int64_t extend(int64_t bytes);

  void read(int64_t offset, int64_t bytes, const Visit& take);
  // `offset` must be block-aligned. The rest of the last block is overwritten with garbage.
  void write(int64_t offset, int64_t bytes, const Visit& fill);

  int descriptor() const { return descriptor_; }
  // The reasons, if any, why the file does not use io_uring with O_DIRECT.
  const std::vector<std::string>& fallback_warnings() const { return shortcomings_; }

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
