#include "hub/progress.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace braid::hub {

using namespace std::chrono_literals;

Progress::Progress(std::string file, int64_t size, int64_t resumed_at)
    : file_(std::move(file)), size_(size), resumed_at_(resumed_at) {
  const std::string resumed = resumed_at > 0 ? fmt::format(", resuming at {}", log::bytes(resumed_at)) : "";
  log::note("downloading {} ({}{})", file_, log::bytes(size), resumed);
}

Progress::~Progress() {
  log::status("");
}

void Progress::show(int64_t done) {
  const Clock::time_point now = Clock::now();
  resumed_at_ = std::min(resumed_at_, done);  // the download may have started again
  if (now - shown_ < 100ms || done == resumed_at_) return;
  const bool on_terminal = log::on_terminal();
  if (!on_terminal && now - shown_ < 15s) return;
  shown_ = now;
  const double rate = static_cast<double>(done - resumed_at_) / std::chrono::duration<double>(now - started_).count();
  const std::string text = fmt::format("{} of {}, {}/s, {} left", log::bytes(done), log::bytes(size_), log::bytes(rate),
                                       log::duration(static_cast<double>(size_ - done) / rate));
  if (on_terminal) {
    log::status(fmt::format("{} {}", log::bar(static_cast<double>(done) / size_, 24), text));
  } else {
    log::note("{}: {}", file_, text);
  }
}

}  // namespace braid::hub
