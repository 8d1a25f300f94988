#include "backend/disk/gpu_direct.h"

#include <cstring>

#include <dlfcn.h>
#include <sys/types.h>

#include "base/error.h"

namespace braid::disk {
namespace {

// cufile.h comes only with the CUDA toolkit, so the two structs needed from it are declared here.
struct CuFileStatus {
  int error;
  int driver_error;
};

struct CuFileDescriptor {
  int kind = 1;  // a Linux file descriptor
  union {
    int number;
    void* on_windows;
  } handle{};
  const void* operations = nullptr;
};

template <typename Result, typename... Arguments>
Result call_cufile(const char* name, Arguments... arguments) {
  // The library is never unloaded, since it has threads of its own.
  static void* library = dlopen("libcufile.so.0", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw RunError("cuFile is not installed");
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

GpuDirect::GpuDirect(int descriptor) {
  CuFileDescriptor file{.handle = {descriptor}};
  // This opens the driver too.
  if (const int error = call_cufile<CuFileStatus>("cuFileHandleRegister", &handle_, &file).error; error != 0)
    throw RunError("cuFile refuses the file, with error {}", error);
}

GpuDirect::~GpuDirect() {
  call_cufile<void>("cuFileHandleDeregister", handle_);
}

void GpuDirect::read(int64_t offset, void* into, int64_t bytes) const {
  transfer("cuFileRead", offset, into, bytes);
}

void GpuDirect::write(int64_t offset, void* from, int64_t bytes) const {
  transfer("cuFileWrite", offset, from, bytes);
}

void GpuDirect::transfer(const char* function, int64_t offset, void* memory, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const auto moved = call_cufile<ssize_t>(function, handle_, memory, static_cast<size_t>(bytes - done),
                                            static_cast<off_t>(offset + done), static_cast<off_t>(done));
    if (moved <= 0) {
      throw RunError("offload_dir: {} failed: {}", function,
                     moved == -1 ? std::strerror(errno) : fmt::format("it returned {}", moved));
    }
    done += moved;
  }
}

}  // namespace braid::disk
