// Writes its argument at an offset through cuFile, and prints what it reads back, and then the error of reading on.

#include <sys/mman.h>

#include "backend/disk/gpu_direct.h"
#include "base/error.h"

int main(int /*argc*/, char** argv) {
  std::string text = argv[1];
  try {
    const braid::disk::GpuDirect direct(memfd_create("probe", 0));
    direct.write(4096, text.data(), std::ssize(text));
    std::string returned(text.size(), '?');
    direct.read(4096, returned.data(), std::ssize(returned));
    fmt::print("{}\n", returned);
    direct.read(4097, returned.data(), std::ssize(returned));
  } catch (const braid::RunError& error) {
    fmt::print("{}\n", error.what());
  }
}
