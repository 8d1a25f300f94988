#include "base/log.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <mutex>

#include <unistd.h>

namespace braid::log {
namespace {

std::mutex output_mutex;
std::string shown_status;
thread_local bool silenced = false;
std::mutex stage_mutex;
std::string current_stage = "starting";

// Wrapping is off while the status is drawn: a wrapped line could not be erased.
void redraw(std::string_view above, std::string_view status_text) {
  std::string out = shown_status.empty() ? "" : "\r\033[K";
  out += above;
  if (!status_text.empty()) out += fmt::format("\033[?7l{}\033[?7h", status_text);
  std::fwrite(out.data(), 1, out.size(), stderr);
}

}  // namespace

bool on_terminal() {
  return isatty(STDERR_FILENO) != 0;
}

void silence_this_thread(bool silent) {
  silenced = silent;
}

void line(std::string_view text) {
  if (silenced) return;
  const std::scoped_lock lock(output_mutex);
  redraw(fmt::format("{}\n", text), shown_status);
}

void status(std::string_view text) {
  if (silenced || !on_terminal()) return;
  const std::scoped_lock lock(output_mutex);
  redraw("", text);
  shown_status = text;
}

void enter_stage(std::string stage) {
  const std::scoped_lock lock(stage_mutex);
  current_stage = std::move(stage);
}

std::string stage() {
  const std::scoped_lock lock(stage_mutex);
  return current_stage;
}

std::string bar(double share, int width) {
  const int filled = static_cast<int>(std::clamp(share, 0.0, 1.0) * width);
  return fmt::format("[{:#<{}}{:.<{}}]", "", filled, "", width - filled);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string bytes(double count) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.{}f} {}", count, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string duration(double seconds) {
  const long total_seconds = std::lround(seconds);
  if (total_seconds < 60) return fmt::format("{}s", total_seconds);
  if (total_seconds < 3600) return fmt::format("{}m{:02}s", total_seconds / 60, total_seconds % 60);
  return fmt::format("{}h{:02}m", total_seconds / 3600, total_seconds % 3600 / 60);
}

}  // namespace braid::log
