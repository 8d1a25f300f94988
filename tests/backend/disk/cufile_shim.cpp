// cuFile over host memory. It moves at most 1,000 bytes a call, so its callers have to go on.

#include <algorithm>
#include <cstdint>

#include <unistd.h>

namespace {

struct Status {
  int error;
  int driver_error;
};

struct Descriptor {
  int kind;
  alignas(8) int number;
};

int registered = -1;

}  // namespace

extern "C" {

Status cuFileHandleRegister(void** handle, Descriptor* file) {
  if (file->kind != 1 || file->number < 0) return {5018, 0};
  *handle = &(registered = file->number);
  return {};
}

void cuFileHandleDeregister(void* /*handle*/) {}

ssize_t cuFileRead(void* handle, char* memory, size_t bytes, off_t in_file, off_t in_memory) {
  return pread(*static_cast<int*>(handle), memory + in_memory, std::min<size_t>(bytes, 1000), in_file);
}

ssize_t cuFileWrite(void* handle, const char* memory, size_t bytes, off_t in_file, off_t in_memory) {
  return pwrite(*static_cast<int*>(handle), memory + in_memory, std::min<size_t>(bytes, 1000), in_file);
}
}
