#include "backend/disk/scratch_file.h"

#include <cstring>

#include <fcntl.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/specs/buffers.h"

namespace braid::disk {

ScratchFile::ScratchFile(Path folder, std::span<char> buffers) : folder_(std::move(folder)) {
  reads_.buffers = buffers.first(buffers.size() / 2);
  writes_.buffers = buffers.last(buffers.size() / 2);
  try {
    for (Direction* direction : {&reads_, &writes_}) direction->queue = ring_queue();
  } catch (const RunError& error) {
    shortcomings_.push_back(fmt::format("threads do its reads and writes ({})", error.what()));
    for (Direction* direction : {&reads_, &writes_}) direction->queue = thread_queue();
  }

  std::error_code reported_below;
  std::filesystem::create_directories(folder_, reported_below);
  std::string name = folder_ / ".braid-offload-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail("make a file", std::strerror(errno));
  unlink(name.c_str());
  if (is_in_memory(folder_)) {
    shortcomings_.emplace_back("it is in memory, so offloading there saves none");
  } else if (fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) {
    shortcomings_.emplace_back("its file system has no O_DIRECT, so the page cache holds a copy");
  }
}

ScratchFile::~ScratchFile() {
  close(descriptor_);
}

int64_t ScratchFile::extend(int64_t bytes) {
  const int64_t begin = size_;
  const int64_t end = begin + round_up(bytes, kDiskBlock);
  if (end > begin && TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, begin, end - begin)) != 0 &&
      (errno != EOPNOTSUPP || ftruncate(descriptor_, end) != 0)) {
    const char* cause = std::strerror(errno);
    fail(fmt::format("take {}", log::bytes(end)), cause);
  }
  size_ = end;
  return begin;
}

void ScratchFile::read(int64_t offset, int64_t bytes, const Visit& take) {
  const int64_t skipped = offset % kDiskBlock;
  if (bytes == 0) return;
  transfer(reads_, offset - skipped, bytes + skipped, [&](std::span<char> chunk, int64_t chunk_offset) {
    if (chunk_offset == 0) {
      take(chunk.subspan(skipped), 0);
    } else {
      take(chunk, chunk_offset - skipped);
    }
  });
}

void ScratchFile::write(int64_t offset, int64_t bytes, const Visit& fill) {
  expect(offset % kDiskBlock == 0, "a write starts on a block");
  transfer(writes_, offset, bytes, fill);
}

// The staging buffers are used round-robin, so that one is copied while the I/O of the others is in flight.
void ScratchFile::transfer(Direction& direction, int64_t offset, int64_t bytes, const Visit& visit) {
  const std::scoped_lock lock(direction.in_use);
  const bool writes = &direction == &writes_;
  const int64_t size = std::ssize(direction.buffers) / kDiskDepth;
  const int64_t chunks = ceil_div(bytes, size);
  const auto chunk = [&](int64_t index) {
    return direction.buffers.subspan(index % kDiskDepth * size, std::min(size, bytes - index * size));
  };
  const auto padded = [&](int64_t index) { return round_up(std::ssize(chunk(index)), kDiskBlock); };

  const auto start = [&](int64_t index, int64_t done) {
    const DiskQueue::Request request{.writes = writes,
                                     .descriptor = descriptor_,
                                     .buffer = chunk(index).data() + done,
                                     .bytes = padded(index) - done,
                                     .offset = offset + index * size + done};
    direction.queue->start(static_cast<int>(index % kDiskDepth), request);
  };
  // Returns the cause of a failure, or "". A short transfer is legal, and only retrying the rest reveals an error.
  const auto finish = [&](int64_t index) -> std::string {
    int64_t done = 0;
    while (true) {
      const int64_t moved = direction.queue->finish(static_cast<int>(index % kDiskDepth));
      if (moved <= 0) return moved < 0 ? std::strerror(static_cast<int>(-moved)) : "its file has been cut short";
      done += moved;
      if (done == padded(index)) return "";
      start(index, done);
    }
  };

  std::string cause;
  // After a failure no new request starts, but those in flight are still waited for.
  for (int64_t started = 0, ended = 0; ended < (cause.empty() ? chunks : started); ++ended) {
    for (; cause.empty() && started < std::min(chunks, ended + kDiskDepth); ++started) {
      if (writes) visit(chunk(started), started * size);
      start(started, 0);
    }
    const std::string own_cause = finish(ended);
    if (cause.empty()) cause = own_cause;
    if (cause.empty() && !writes) visit(chunk(ended), ended * size);
  }
  if (!cause.empty()) fail(writes ? "write" : "read", cause);
}

void ScratchFile::fail(std::string_view action, std::string_view cause) const {
  throw RunError("offload_dir: cannot {} in {}: {}", action, folder_, cause);
}

}  // namespace braid::disk
