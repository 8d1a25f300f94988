// As in a container that forbids io_uring.

#include <cerrno>

extern "C" int io_uring_queue_init(unsigned /*entries*/, void* /*ring*/, unsigned /*flags*/) {
  return -EPERM;
}
