#include "train/trace_file.h"

#include "comm/messages.h"
#include "core/error.h"
#include "core/json.h"

namespace braid {
namespace {

constexpr int kTracedSteps = 5;

}  // namespace

TraceFile::TraceFile(const Options& options, World& world)
    : world_(world),
      path_(options.trace.word.empty() ? Path(options.output_dir) / "trace.json" : Path(options.trace.word)) {
  if (!options.trace.on) return;
  trace_ = std::make_shared<Trace>();
  if (!world.is_first()) return;
  const Path folder = std::filesystem::absolute(path_).parent_path();
  if (!std::filesystem::is_directory(folder)) throw InputError("trace: there is no folder {}", folder);
  if (!std::filesystem::exists(path_)) return;
  if (!std::filesystem::is_regular_file(path_) ||
      (std::filesystem::file_size(path_) > 0 && !read_file(path_).starts_with(R"({"traceEvents")"))) {
    throw InputError("trace: {} is not a trace, and would be replaced", path_);
  }
}

void TraceFile::end_step() {
  if (!trace_) return;
  Json events = Json::array();
  for (const Json& of_rank : gather(world_.everyone(), trace_->events(world_.rank())))
    events.insert(events.end(), of_rank.begin(), of_rank.end());
  if (world_.is_first()) write_file_atomically(path_, to_line({{"traceEvents", events}}));
  if (++steps_ == kTracedSteps) trace_.reset();
}

}  // namespace braid
