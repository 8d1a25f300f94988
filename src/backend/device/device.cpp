#include "backend/device/device.h"

#include <iostream>
#include <map>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/Logging.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/device/cuda/cuda.h"
#include "backend/device/host_pool.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/self_check.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"

namespace braid::ops {
namespace {

DType fastest_precision(c10::Device device) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (device.is_cpu() && kernels::cpu::multiplies_natively(DType::bf16)) return DType::bf16;
  }
  const int sm = nvidia_capability(device);
  if (sm == 0) return DType::f32;
  return sm >= cuda::kFirstWithBf16 ? DType::bf16 : DType::f16;
}

void check_dtype_supported(c10::Device device, DType type) {
  const int sm = nvidia_capability(device);
  if (type == DType::bf16 && sm > 0 && sm < cuda::kFirstWithBf16)
    throw InputError("precision: {} is sm_{}, which has no bf16; use fp16", device.str(), sm);
  try {
    at::zeros({2}, at::TensorOptions(scalar_type(type)).device(device)).add_(1).to(at::kFloat).cpu();
  } catch (const c10::Error& error) {
    throw InputError("precision: {} cannot compute in {}: {}", device.str(), name_of(type), first_line(error.what()));
  }
}

void check_lossy_gemm_supported(const DeviceRequest& request, c10::Device device, DType precision) {
  const bool is_portable = request.kernels == KernelChoice::portable;
  if (request.lossy_gemm == LossyGemm::fp8) {
    if (nvidia_capability(device) < cuda::kFirstWithFp8) {
      throw InputError("fp8_gemm needs an NVIDIA GPU of sm_{} or later and a CUDA build, and this run is on {}",
                       cuda::kFirstWithFp8, device.str());
    }
    if (precision != DType::bf16 || is_portable) throw InputError("fp8_gemm needs precision bf16 and kernels auto");
  } else if (is_portable || (!device.is_cpu() && nvidia_capability(device) == 0)) {
    throw InputError("int8_gemm needs kernels auto, on a CPU or on an NVIDIA GPU with a CUDA build");
  }
  if (std::ranges::count(request.disabled_kernels, request.lossy_option()) > 0)
    throw InputError("{} is asked for, and disable_kernels turns it off", request.lossy_option());
}

// An accelerator's kernels are checked once in a process, however many ranks it has. A disabled one never runs.
KernelSet usable_kernels(const DeviceRequest& request, c10::Device device, DType precision) {
  if (request.kernels == KernelChoice::portable) {
    if (!request.disabled_kernels.empty()) throw InputError("disable_kernels has no effect with kernels portable");
    return {};
  }
  KernelSet kernel_set = fastest_kernels(device, precision);
  choose_lossy_gemm(kernel_set, request.lossy_gemm);
  remove_kernels(kernel_set, request.disabled_kernels, [&](DType type) { return fastest_kernels(device, type); });
  if (device.is_cpu()) return kernel_set;

  static std::mutex mutex;
  static std::map<std::tuple<std::string, DType, LossyGemm, std::vector<std::string>>, KernelSet> checked;
  const std::scoped_lock lock(mutex);
  const std::tuple key{device.str(), precision, request.lossy_gemm, request.disabled_kernels};
  if (const auto found = checked.find(key); found != checked.end()) return found->second;
  if (device.is_cuda() && !cuda::kBuilt) log::warn("this build has no GPU kernels, so only the portable ops will run");
  kernel_set = verified_kernels(kernel_set, device, precision);
  checked[key] = kernel_set;
  return kernel_set;
}

bool has_caching_allocator(c10::Device device) {
  return !device.is_cpu() && dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type())) != nullptr;
}

}  // namespace

int start_host(std::optional<int64_t> threads) {
  // In-process ranks start together.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  HostPool::install();
  c10::GradMode::set_enabled(false);
  // Even with grad mode off, autograd tracks each view, which takes longer than making the view.
  for (const auto key : {c10::DispatchKey::AutogradFunctionality, c10::DispatchKey::ADInplaceOrView})
    c10::impl::tls_set_dispatch_key_excluded(key, true);
  // oneDNN splits its work by the number of threads that it asks for. Given fewer, it silently skips the rest.
  omp_set_dynamic(0);
  if (threads > omp_get_thread_limit())
    log::warn("threads is {}, but OMP_THREAD_LIMIT allows {}", *threads, omp_get_thread_limit());
  at::set_num_threads(std::min<int64_t>(threads.value_or(at::get_num_threads()), omp_get_thread_limit()));
  // The AdamW moments of a rare token's embedding decay into denormals, which Intel's cores handle 100 times slower.
#pragma omp parallel
  at::globalContext().setFlushDenormal(true);
  // LLVM's and Intel's OpenMP use this shared memory to detect a duplicate runtime. A killed process would leak it.
  shm_unlink(fmt::format("/__KMP_REGISTERED_LIB_{}_{}", getpid(), getuid()).c_str());
  return host_threads();
}

int host_threads() {
  return at::get_num_threads();
}

void keep_libtorch_quiet() {
  setenv("TORCH_CPP_LOG_LEVEL", "FATAL", 0);
  c10::initLogging();
  // The Gloo in LibTorch 2.10 logs each connection to std::cout. Braid's own results go through stdio.
  std::cout.setstate(std::ios::failbit);
}

c10::Device open_device(const std::string& name) {
  try {
    const bool accelerated = name == "auto" && at::accelerator::deviceCount() > 0;
    const c10::DeviceType auto_type = accelerated ? *at::getAccelerator() : c10::kCPU;
    const c10::Device device = name == "auto" ? c10::Device(auto_type) : c10::Device(name);
    if (device.is_meta()) throw InputError("device: meta holds no data");
    const c10::Device indexed = at::zeros({1}, at::TensorOptions(device)).device();
    if (at::accelerator::isAccelerator(indexed.type())) at::accelerator::setDeviceIndex(indexed.index());
    return indexed;
  } catch (const c10::Error& error) {
    const std::string_view cause = error.what_without_backtrace();
    throw InputError("device: this LibTorch cannot use '{}' here: {}", name,
                     cause.substr(0, std::min(cause.find(". "), cause.find('\n'))));
  }
}

Accelerators find_accelerators(const std::string& name) {
  const std::string asked = name.substr(0, name.find(':'));
  const std::optional<c10::DeviceType> built = at::getAccelerator();
  const std::string type = built ? c10::DeviceTypeName(*built, true) : "";
  if (built && (asked == "auto" || asked == type)) return {type, at::accelerator::deviceCount()};
  return {asked};
}

DType choose_precision(const DeviceRequest& request) {
  const c10::Device device = open_device(request.name);
  const DType precision =
      request.precision.value_or(request.kernels == KernelChoice::fastest ? fastest_precision(device) : DType::f32);
  if (!device.is_cpu()) check_dtype_supported(device, precision);
  if (request.lossy_gemm != LossyGemm::none) check_lossy_gemm_supported(request, device, precision);
  return precision;
}

Context open_context(const DeviceRequest& request) {
  const c10::Device device = open_device(request.name);
  const DType precision = choose_precision(request);
  KernelSet kernel_set = usable_kernels(request, device, precision);
  if (device.is_cpu()) return {device, kernel_set, precision};

  if (!has_lossy_gemm(kernel_set)) throw RunError("{} does not work on {}", request.lossy_option(), device.str());
  // ATen's deterministic scatter checks its indices on the host, which a CUDA graph cannot capture.
  if (request.deterministic) kernel_set.record = nullptr;
  at::globalContext().setDeterministicAlgorithms(request.deterministic, false);
  // No op reads uninitialised memory, and filling it would double the memory traffic.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  return {device, kernel_set, precision};
}

int nvidia_capability(c10::Device device) {
  if constexpr (cuda::kBuilt) {
    if (device.is_cuda()) return cuda::capability(device);
  }
  return 0;
}

int64_t total_memory_bytes(c10::Device accelerator) {
  return static_cast<int64_t>(at::accelerator::getMemoryInfo(accelerator.index()).second);
}

int64_t free_memory_bytes(c10::Device accelerator) {
  return static_cast<int64_t>(at::accelerator::getMemoryInfo(accelerator.index()).first);
}

int64_t bytes_outside_allocator(c10::Device accelerator) {
  const auto [free, total] = at::accelerator::getMemoryInfo(accelerator.index());
  const auto used = static_cast<int64_t>(total - free);
  if (!has_caching_allocator(accelerator)) return used;
  return used - at::accelerator::getDeviceStats(accelerator.index()).reserved_bytes[0].current;
}

int64_t peak_memory_bytes(c10::Device device) {
  if (has_caching_allocator(device)) return at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].peak;
  return peak_resident_bytes();
}

}  // namespace braid::ops
