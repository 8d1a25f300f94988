#include "ops/device.h"

#include <iostream>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/Logging.h>

#include "core/error.h"
#include "core/files.h"
#include "kernels/cpu/gemm.h"
#include "ops/host_pool.h"

namespace braid::ops {

int start_host(std::optional<int64_t> threads) {
  // In-process ranks start together.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  HostPool::install();
  c10::GradMode::set_enabled(false);
  at::set_num_threads(threads ? static_cast<int>(*threads) : at::get_num_threads());
  // The moments of a rare token's row decay into denormals, which Intel's cores handle a hundred times slower.
#pragma omp parallel
  at::globalContext().setFlushDenormal(true);
  return at::get_num_threads();
}

void keep_libtorch_quiet() {
  setenv("TORCH_CPP_LOG_LEVEL", "FATAL", 0);
  c10::initLogging();
  // The Gloo in LibTorch 2.10 announces each connection there. Braid's own results go through stdio.
  std::cout.setstate(std::ios::failbit);
}

c10::Device open_device(const std::string& name) {
  try {
    const bool accelerated = name == "auto" && at::accelerator::deviceCount() > 0;
    const c10::Device device = name != "auto" ? c10::Device(name) : accelerated ? *at::getAccelerator() : c10::kCPU;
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

DType fastest_precision(c10::Device device, Kernels kernels) {
  return Context(device, kernels).fused_cpu() && kernels::cpu::multiplies_natively(DType::bf16) ? DType::bf16
                                                                                                : DType::f32;
}

int64_t peak_memory_bytes(c10::Device device) {
  if (!device.is_cpu() && dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type())) != nullptr) {
    return at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].peak;
  }
  // Not getrusage, whose figure a process inherits from the one that started it.
  const std::string status = read_file("/proc/self/status");
  constexpr std::string_view kField = "VmHWM:";
  const size_t field = status.find(kField);
  return field == std::string::npos ? 0 : std::stoll(status.substr(field + kField.size())) * 1024;
}

}  // namespace braid::ops
