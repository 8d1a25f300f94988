#pragma once

#include <dlfcn.h>

namespace braid::checkpoint {

// A fault-injection point. Tests preload a library that defines the hook, and kill the process or count its work there.
inline void fault_point(const char* name) {
  static const auto hook = reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "braid_reached_point"));
  if (hook != nullptr) hook(name);
}

}  // namespace braid::checkpoint
