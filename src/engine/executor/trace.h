#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "backend/device/event.h"
#include "base/json_fwd.h"
#include "base/specs/mesh.h"

namespace braid::engine {

// A timeline of what each stream of one rank did. Any thread may add to it.
class Trace {
 public:
  struct Instant {
    int64_t on_host = 0;   // microseconds on the wall clock, which all nodes share
    ops::Event on_device;  // used in place of `on_host` on an accelerator
  };

  explicit Trace(c10::Device device) : device_(device) {}

  Instant now() const;

  // Records a span from `begin` until now.
  void add(StreamId stream, std::string name, int micro_batch, Instant begin);

  // Returns the spans in the Trace Event format, which Perfetto opens: a process per rank, and a thread per stream.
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
