#include "backend/ops/self_check.h"

#include <set>

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>
#include <fmt/ranges.h>
#include <torch/csrc/api/include/torch/version.h>

#include "backend/device/cuda/cuda.h"
#include "backend/ops/kernel_cases.h"
#include "base/home.h"

namespace braid::ops {
namespace {

// The tests' null GPU defines this hook, since it launches kernels and runs none.
bool computes_nothing(c10::Device device) {
  static const auto hook = reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "braid_device_computes_nothing"));
  return device.is_cuda() && hook != nullptr && hook();
}

void compare(const KernelCase& kernel_case, Context fused) {
  Context portable(c10::kCPU, KernelChoice::portable, fused.precision());
  CaseInputs for_fused(fused);
  CaseInputs for_portable(portable);
  const Outputs found = kernel_case.compute(for_fused);
  const Outputs expected = kernel_case.compute(for_portable);
  for (size_t i = 0; i < found.size(); ++i) {
    const Tensor wanted = expected[i].to(at::kFloat);
    const auto error = ((found[i].cpu() - wanted).norm() / wanted.norm()).item<double>();
    const double tolerance = kernel_case.tolerance + (fused.precision() == DType::f32 ? 1e-4 : 1e-2);
    if (!(error < tolerance) && !computes_nothing(fused.device()))
      throw RunError("it differs from the portable implementation by {:.1e}", error);
  }
}

// After an illegal address, every later call to the GPU fails.
bool still_works(c10::Device device) {
  try {
    at::zeros({1}, device).cpu();
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

// Returns the path of a file that exists once the kernel has crashed on this kind of device, under this LibTorch.
Path crash_record(const KernelCase& kernel, c10::Device device) {
  std::string kind = c10::DeviceTypeName(device.type(), true);
  if constexpr (cuda::kBuilt) {
    if (device.is_cuda()) kind = fmt::format("sm_{}", cuda::capability(device));
  }
  return braid_home() / "crashed-kernels" / fmt::format("{}-{}-torch-{}", kernel.name, kind, TORCH_VERSION);
}

KernelCheck check_kernel(const KernelCase& kernel, const KernelSet& isolated, c10::Device device, DType precision) {
  const Path record = device.is_cpu() ? Path() : crash_record(kernel, device);
  if (std::error_code unreadable; std::filesystem::exists(record, unreadable))
    return {kernel.name, fmt::format("it crashed at an earlier start; to try it again, delete {}", record)};
  try {
    compare(kernel, Context(device, isolated, precision));
    return {kernel.name};
  } catch (const std::exception& error) {
    const std::string cause = first_line(error.what());
    if (still_works(device)) return {kernel.name, cause};
    try {
      std::filesystem::create_directories(record.parent_path());
      write_file_atomically(record, cause + "\n");
    } catch (const std::exception&) {
      throw RunError("the fused {0} crashed on {1} ({2}). Run again with --disable-kernels {0}", kernel.name,
                     device.str(), cause);
    }
    return {kernel.name, fmt::format("it crashed ({})", cause), true};
  }
}

}  // namespace

std::vector<KernelCheck> check_kernels(KernelSet& kernel_set, c10::Device device, DType precision) {
  std::vector<KernelCheck> results;
  for (const KernelCase& kernel : kernel_cases()) {
    KernelSet isolated{{.partial_rows = kernel_set.partial_rows}};
    if (!kernel.move(kernel_set, isolated)) continue;
    results.push_back(check_kernel(kernel, isolated, device, precision));
    const KernelCheck& result = results.back();
    if (result.has_crashed) break;
    if (result.fault.empty()) kernel.move(isolated, kernel_set);
  }
  return results;
}

void check_portable_kernels(c10::Device device) {
  for (const KernelCase& kernel : kernel_cases()) compare(kernel, Context(device, KernelChoice::portable));
}

KernelSet verified_kernels(KernelSet kernel_set, c10::Device device, DType precision) {
  for (const auto& [name, fault, has_crashed] : check_kernels(kernel_set, device, precision)) {
    if (has_crashed) {
      throw KernelCrashed(
          "THE FUSED {} FAILED ITS CHECK on {}: {}. From the next start on, a slower kernel replaces it", name,
          device.str(), fault);
    }
    if (fault.empty()) continue;
    // Bypasses the log, which prints only on rank 0: this rank's GPU may be the only one to fail.
    fmt::print(stderr, "warning: THE FUSED {} FAILED ITS CHECK on {}, and a slower kernel replaces it: {}\n", name,
               device.str(), fault);
  }
  return kernel_set;
}

void remove_kernels(KernelSet& kernel_set, std::span<const std::string> names,
                    const std::function<KernelSet(DType)>& all_kernels) {
  if (names.empty()) return;
  KernelSet removed;
  std::set<std::string> known;
  for (const DType precision : {DType::f32, DType::bf16, DType::f16}) {
    KernelSet all = all_kernels(precision);
    for (const KernelCase& kernel : kernel_cases()) {
      if (kernel.move(all, removed)) known.insert(kernel.name);
    }
  }
  for (const std::string& name : names) {
    if (!known.contains(name))
      throw InputError("disable_kernels: this device has no fused '{}'. It has: {}", name, fmt::join(known, ", "));
  }
  for (const KernelCase& kernel : kernel_cases()) {
    if (std::ranges::count(names, kernel.name) > 0) kernel.move(kernel_set, removed);
  }
}

}  // namespace braid::ops
