#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "core/json_fwd.h"
#include "core/mesh.h"

namespace braid {

// What each lane of one rank did, and when. Any thread may add to it.
class Trace {
 public:
  // Microseconds by the wall clock, which is the one that nodes share.
  static int64_t now();

  // Of something that ends now.
  void add(Axis lane, std::string name, int micro_batch, int64_t begin);

  // In the Trace Event format, which Perfetto opens: a process for each rank, and a thread for each lane.
  Json events(int rank) const;

 private:
  struct Span {
    Axis lane;
    std::string name;
    int micro_batch;
    int64_t begin;
    int64_t end;
  };

  mutable std::mutex mutex_;
  std::vector<Span> spans_;
};

}  // namespace braid
