#pragma once

#include "backend/comm/world.h"
#include "base/files.h"
#include "engine/executor/trace.h"

namespace braid::train {

// Rejects a trace path that cannot be written, or that holds something other than a trace. output_dir must exist.
void check_trace_file(const Path& path, const Path& output_dir);

// The profiler timeline that the `trace` option asks for. It covers the first steps after a start, on every rank.
class TraceFile {
 public:
  // With an empty path, nothing is traced.
  TraceFile(Path path, comm::World& world, c10::Device device);

  // Null when no step is being traced.
  const std::shared_ptr<engine::Trace>& recording() const { return trace_; }

  // Every rank calls this. The file is written again after each traced step, so a run that fails still leaves one.
  void end_step();

 private:
  comm::World& world_;
  Path path_;
  std::shared_ptr<engine::Trace> trace_;
  int steps_ = 0;
};

}  // namespace braid::train
