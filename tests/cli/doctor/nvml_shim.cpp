// Stands in for NVIDIA's driver. SHIM_GPUS has a letter for each GPU, and those with the same letter share NVLink.

#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {

int nvmlInit_v2() {
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = std::strlen(std::getenv("SHIM_GPUS"));
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** handle) {
  *handle = std::getenv("SHIM_GPUS") + index;
  return 0;
}

int nvmlDeviceGetName(const char* /*handle*/, char* name, unsigned size) {
  std::snprintf(name, size, "NVIDIA H100 80GB HBM3");
  return 0;
}

int nvmlDeviceGetMemoryInfo(const char* /*handle*/, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30;
  return 0;
}

int nvmlDeviceGetP2PStatus(const char* first, const char* second, int capability, int* status) {
  constexpr int kNvlink = 2;
  *status = capability == kNvlink && *first != *second ? 5 : 0;
  return 0;
}
}
