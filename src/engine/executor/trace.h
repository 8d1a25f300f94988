#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "backend/device/event.h"
#include "base/json_fwd.h"
#include "base/specs/mesh.h"

namespace braid::engine {

// What each lane of one rank did, and when. Any thread may add to it.
class Trace {
 public:
  struct Instant {
    int64_t on_host = 0;   // microseconds by the wall clock, which is the one that nodes share
    ops::Event on_device;  // which is what counts, on an accelerator
  };

  explicit Trace(c10::Device device) : device_(device) {}

  Instant now() const;

  // Of something that ends now.
  void add(StreamId stream, std::string name, int micro_batch, Instant begin);

  // In the Trace Event format, which Perfetto opens: a process for each rank, and a thread for each lane.
  Json events(int rank) const;

 private:
  struct Span {
    StreamId stream;
    std::string name;
    int micro_batch;
    Instant begin;
    Instant end;
  };

  c10::Device device_;
  mutable std::mutex mutex_;
  std::vector<Span> spans_;
};

}  // namespace braid::engine
