#include "launch/origin.h"

#include <ctime>
#include <fstream>
#include <sstream>

#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "base/hash.h"

namespace braid::launch {
namespace {

constexpr int kParentField = 4;
constexpr int kStartField = 22;  // in clock ticks since boot

// Returns field `wanted` of /proc/PID/stat, counted from 1. Field 2 is the program's name, which may contain any
// character, so parsing starts after it.
int64_t proc_stat_field(pid_t process, int wanted) {
  const std::string status = read_file(fmt::format("/proc/{}/stat", process));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string field;
  for (int number = 3; number <= wanted; ++number) fields >> field;
  return std::stoll(field);
}

bool was_started_by_agent(pid_t process) {
  std::ifstream environment(fmt::format("/proc/{}/environ", process));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.starts_with("TORCHELASTIC_RUN_ID=")) return true;
  }
  return false;
}

// A wrapper script may run between torchrun's agent and its worker, so this walks up the ancestors.
pid_t origin() {
  if (!variable("BRAID_LAUNCHER").empty()) return getppid();
  pid_t process = getpid();
  while (was_started_by_agent(process) && proc_stat_field(process, kParentField) > 0)
    process = static_cast<pid_t>(proc_stat_field(process, kParentField));
  return process;
}

}  // namespace

std::string launcher_id() {
  const pid_t launcher = origin();
  if (launcher == getpid()) return "";
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  return Hash().add(fmt::format("{} {} {}", boot, launcher, proc_stat_field(launcher, kStartField))).hex();
}

double seconds_since_launch() {
  static const double launched = 1.0 * proc_stat_field(origin(), kStartField) / sysconf(_SC_CLK_TCK);
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec + now.tv_nsec * 1e-9 - launched;
}

}  // namespace braid::launch
