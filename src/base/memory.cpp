#include "base/memory.h"

#include <fstream>

#include <malloc.h>

// tcmalloc's functions, which are null unless it is linked.
extern "C" [[gnu::weak]] void MallocExtension_ReleaseFreeMemory();
extern "C" [[gnu::weak]] void MallocExtension_MarkThreadIdle();

namespace braid {
namespace {

int64_t bytes_in_field(const Path& file, std::string_view field) {
  const std::string text = read_file(file);
  const size_t at = text.find(field);
  return at == std::string::npos ? 0 : std::stoll(text.substr(at + field.size())) * 1024;
}

}  // namespace

int64_t resident_bytes() {
  return bytes_in_field("/proc/self/status", "VmRSS:");
}

// This avoids getrusage, whose peak a process inherits from its parent.
int64_t peak_resident_bytes() {
  return bytes_in_field("/proc/self/status", "VmHWM:");
}

void trim_heap() {
  if (MallocExtension_ReleaseFreeMemory == nullptr) {
    // A sanitizer has its own heap, and threads that initialise glibc's unused heap at the same time crash in it.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
    malloc_trim(0);
#endif
    return;
  }
  MallocExtension_MarkThreadIdle();
  MallocExtension_ReleaseFreeMemory();
}

int64_t usable_memory_bytes(const Path& root) {
  int64_t least = bytes_in_field(root / "proc/meminfo", "MemTotal:");
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group)) {
    const bool version_2 = controllers.empty();
    if (!version_2 && controllers != "memory") continue;
    // The limits of parent cgroups apply too. A container may see its own cgroup at the root, whatever its name.
    for (Path folder = Path(group).relative_path();; folder = folder.parent_path()) {
      std::ifstream file(root / "sys/fs/cgroup" / controllers / folder /
                         (version_2 ? "memory.max" : "memory.limit_in_bytes"));
      if (int64_t limit = 0; file >> limit) least = std::min(least, limit);
      if (folder.empty()) break;
    }
  }
  return least;
}

}  // namespace braid
