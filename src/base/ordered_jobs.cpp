#include "base/ordered_jobs.h"

#include <algorithm>

#include <sched.h>

namespace braid {
namespace {

const cpu_set_t kStartingCpus = [] {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}();

}  // namespace

int starting_cpus() {
  return std::max(1, CPU_COUNT(&kStartingCpus));
}

void run_thread_on_starting_cpus() {
  sched_setaffinity(0, sizeof(kStartingCpus), &kStartingCpus);
}

}  // namespace braid
