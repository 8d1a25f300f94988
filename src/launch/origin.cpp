#include "launch/origin.h"

#include <ctime>
#include <sstream>

#include <unistd.h>

#include "core/environment.h"
#include "core/files.h"
#include "core/hash.h"

namespace braid {
namespace {

bool may_be_restarted() {
  return !variable("BRAID_LAUNCHER").empty() || !variable("TORCHELASTIC_RUN_ID").empty();
}

// In clock ticks since boot: the 22nd field. The second is the program's name, which may hold anything.
int64_t launch_ticks() {
  const std::string status = read_file(fmt::format("/proc/{}/stat", may_be_restarted() ? getppid() : getpid()));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string field;
  for (int number = 3; number <= 22; ++number) fields >> field;
  return std::stoll(field);
}

}  // namespace

std::string launcher_id() {
  if (!may_be_restarted()) return "";
  return Hash()
      .add(fmt::format("{} {} {}", read_file("/proc/sys/kernel/random/boot_id"), getppid(), launch_ticks()))
      .hex();
}

double seconds_since_launch() {
  static const double launched = 1.0 * launch_ticks() / sysconf(_SC_CLK_TCK);
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec + now.tv_nsec * 1e-9 - launched;
}

}  // namespace braid
