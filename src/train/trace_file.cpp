#include "train/trace_file.h"

#include "backend/comm/messages.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "train/run_folder.h"

namespace braid::train {
namespace {

constexpr int kTracedSteps = 5;

}  // namespace

void check_trace_file(const Path& path, const Path& output_dir) {
  namespace fs = std::filesystem;

  const Path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder)) throw InputError("trace: there is no folder {}", folder);
  const bool is_run_file = fs::equivalent(folder, output_dir) && RunFolder::is_own_name(path.filename());
  const auto holds_trace = [&] {
    return fs::is_regular_file(path) && (fs::is_empty(path) || read_file(path).starts_with(R"({"traceEvents")"));
  };
  if (is_run_file || (fs::exists(path) && !holds_trace()))
    throw InputError("trace: {} is not a trace, and would be replaced", path);
}

TraceFile::TraceFile(Path path, comm::World& world, c10::Device device)
    : world_(world),
      path_(std::move(path)),
      trace_(path_.empty() ? nullptr : std::make_shared<engine::Trace>(device)) {}

void TraceFile::end_step() {
  if (!trace_) return;
  Json events = Json::array();
  for (const Json& rank_events : comm::gather(world_.everyone(), trace_->events(world_.rank())))
    events.insert(events.end(), rank_events.begin(), rank_events.end());
  try {
    if (world_.is_first()) write_file_atomically(path_, to_line({{"traceEvents", events}}));
  } catch (const std::exception& error) {
    log::warn("training continues without this step's trace: {}", error.what());
  }
  ++steps_;
  if (steps_ == kTracedSteps) trace_.reset();
}

}  // namespace braid::train
