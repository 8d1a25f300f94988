#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/files.h"

// Each fuzzer defines this. Any ending but a return or an InputError is a fault.
void try_input(std::string_view input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

struct InputFile {
  explicit InputFile(std::string_view contents) { file.write(contents); }

  braid::File file = braid::File::in_memory();
  braid::Path path = fmt::format("/proc/self/fd/{}", file.descriptor());
};

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  try {
    try_input({reinterpret_cast<const char*>(bytes), size});
  } catch (const braid::InputError&) {
    return 0;
  }
  return 0;
}
