// What the card says of itself, its errors, and its log.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

constexpr std::string_view kName = "NVIDIA H100 80GB HBM3 (null)";

thread_local int device_of_thread = 0;
thread_local cudaError_t last_error = cudaSuccess;
bool context_is_spoilt = false;

int device_count() {
  return static_cast<int>(setting("NULL_GPU_COUNT", 1));
}

cudaDeviceProp h100_properties() {
  cudaDeviceProp card{};
  kName.copy(card.name, kName.size());
  card.totalGlobalMem = setting("NULL_GPU_MIB", 81'559) * kMib;
  card.major = 9;
  card.multiProcessorCount = 132;
  card.warpSize = 32;
  card.maxThreadsPerBlock = card.maxThreadsDim[0] = card.maxThreadsDim[1] = 1024;
  card.maxThreadsDim[2] = 64;
  card.maxGridSize[0] = INT32_MAX;
  card.maxGridSize[1] = card.maxGridSize[2] = 65'535;
  card.maxThreadsPerMultiProcessor = 2048;
  card.maxBlocksPerMultiProcessor = 32;
  card.regsPerBlock = card.regsPerMultiprocessor = 65'536;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = 227 << 10;
  card.sharedMemPerMultiprocessor = 228 << 10;
  card.l2CacheSize = 50 << 20;
  card.unifiedAddressing = 1;
  return card;
}

// The runtime and the driver number their attributes alike. Any other is 0, which means that a feature is absent.
int attribute(int which) {
  const cudaDeviceProp card = h100_properties();
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor:
      return card.major;
    case cudaDevAttrMultiProcessorCount:
      return card.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerBlock:
      return card.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return card.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX:
      return card.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(card.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(card.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(card.sharedMemPerMultiprocessor);
    case cudaDevAttrWarpSize:
      return card.warpSize;
    default:
      return 0;
  }
}

int missing_driver_function() {
  return fault(cudaErrorNotSupported, "a driver function was called that the null GPU lacks");
}

}  // namespace

int64_t setting(const char* name, int64_t usual) {
  const char* value = std::getenv(name);
  return value == nullptr ? usual : std::strtoll(value, nullptr, 10);
}

int current_device() {
  return device_of_thread;
}

// Unbuffered, since tests kill processes.
void log_line(std::string_view line) {
  static const char* folder = std::getenv("NULL_GPU_LOG");
  if (folder == nullptr) return;
  static const int file =
      open(std::format("{}/{}.log", folder, getpid()).c_str(), O_CREAT | O_WRONLY | O_APPEND | O_CLOEXEC, 0644);
  const std::string text = std::format("{}\n", line);
  if (write(file, text.data(), text.size()) < 0) std::abort();
}

cudaError_t fail(cudaError_t error) {
  context_is_spoilt = context_is_spoilt || error == cudaErrorIllegalAddress;
  return last_error = error;
}

cudaError_t context_status() {
  return context_is_spoilt ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t fault(cudaError_t error, std::string_view what) {
  log_line(std::format("fault {}", what));
  std::fputs(std::format("null GPU: {}\n", what).c_str(), stderr);
  return fail(error);
}

extern "C" {

// Braid's hooks. The first marks the end of each step in the log, and the second tells the start-up check not to
// compare.

void braid_reached_point(const char* name) {
  log_line(std::format("point {}", name));
}

bool braid_device_computes_nothing() {
  return std::getenv("NULL_GPU_COMPARE") == nullptr;
}

// The runtime.

cudaError_t cudaGetLastError() {
  return context_is_spoilt ? cudaErrorIllegalAddress : std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return context_is_spoilt ? cudaErrorIllegalAddress : last_error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = device_of_thread;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count()) return fail(cudaErrorInvalidDevice);
  device_of_thread = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = h100_properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  *value = attribute(which);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

// LibTorch asks for all that it might need, so a function that is missing is a fault only once it is called.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(missing_driver_function);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// The driver. This library is also found as libcuda.so.1.

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  *value = attribute(which);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = device == device_of_thread ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&context_is_spoilt);
  return CUDA_SUCCESS;
}

// NVML, as libnvidia-ml.so.1. All the cards share NVLink. LibTorch only needs the last five functions to exist.

int nvmlInit_v2() {
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = device_count();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** handle) {
  *handle = kName.data() + index;
  return 0;
}

int nvmlDeviceGetName(const char* /*handle*/, char* name, unsigned size) {
  std::snprintf(name, size, "%.*s", static_cast<int>(kName.size()), kName.data());
  return 0;
}

int nvmlDeviceGetMemoryInfo(const char* /*handle*/, unsigned long long* total_free_used) {
  total_free_used[0] = h100_properties().totalGlobalMem;
  return 0;
}

int nvmlDeviceGetP2PStatus(const char* /*first*/, const char* /*second*/, int /*capability*/, int* status) {
  *status = 0;
  return 0;
}

#define NOT_SUPPORTED(name) \
  int name() {              \
    return 3;               \
  }
NOT_SUPPORTED(nvmlDeviceGetHandleByPciBusId_v2)
NOT_SUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
NOT_SUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
NOT_SUPPORTED(nvmlDeviceGetComputeRunningProcesses)
NOT_SUPPORTED(nvmlSystemGetCudaDriverVersion_v2)
}

}  // namespace null_gpu
