// A file system with no locks, as Lustre is without its flock option.

#include <cerrno>

extern "C" int flock(int /*descriptor*/, int /*operation*/) {
  errno = ENOSYS;
  return -1;
}
