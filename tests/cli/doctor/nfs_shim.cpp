// Preloaded, it puts every path with "/nfs" in it on NFS.

#include <cstring>

#include <sys/statfs.h>

extern "C" int statfs(const char* path, struct statfs* system) noexcept {
  *system = {.f_type = std::strstr(path, "/nfs") != nullptr ? 0x6969 : 0xEF53};
  return 0;
}
