#pragma once

#include "backend/comm/world.h"
#include "config/options.h"
#include "base/files.h"
#include "engine/executor/trace.h"

namespace braid {

// Refuses a file that could not be written, or that holds something else. output_dir must exist.
void check_trace_file(const Options& options);

// The timeline that `trace` asks for: the first steps after a start, on every rank.
class TraceFile {
 public:
  TraceFile(const Options& options, const Path& output_dir, World& world, c10::Device device);

  // Null when no step is being traced.
  const std::shared_ptr<Trace>& recording() const { return trace_; }

  // Every rank calls this. The file is written again after each traced step, so a run that fails still leaves one.
  void end_step();

 private:
  World& world_;
  Path path_;
  std::shared_ptr<Trace> trace_;
  int steps_ = 0;
};

}  // namespace braid
