#include "cli/doctor/checks.h"

#include <ATen/ops/ones.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "backend/device/device.h"
#include "backend/device/offload_disk.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/self_check.h"
#include "base/error.h"
#include "base/files.h"
#include "base/specs/buffers.h"
#include "hub/environment.h"
#include "plan/loopback.h"

namespace braid::cli {
namespace {

// Runs one check. `attempt` returns a description of what worked, or throws the reason why it did not.
Check run_check(std::string name, const std::function<std::string()>& attempt) {
  try {
    std::string how = attempt();
    return {std::move(name), true, std::move(how)};
  } catch (const std::exception& error) {
    return {std::move(name), false, first_line(error.what())};
  }
}

// Adds a check for each fused kernel that the device has in any of the precisions.
void add_kernel_checks(std::vector<Check>& checks, c10::Device device, std::initializer_list<DType> precisions) {
  for (const DType precision : precisions) {
    ops::KernelSet kernel_set = ops::fastest_kernels(device, precision);
    for (const auto& [kernel_name, fault, has_crashed] : ops::check_kernels(kernel_set, device, precision)) {
      const std::string name = fmt::format("{} {}", device.is_cpu() ? "cpu" : "gpu", kernel_name);
      const auto found = std::ranges::find(checks, name, &Check::name);
      Check& check = found != checks.end() ? *found : checks.emplace_back(name, true, "");
      check.works = check.works && fault.empty();
      check.reason += fmt::format("{}in {} {}", check.reason.empty() ? "" : "; ", name_of(precision),
                                  fault.empty() ? "it agrees with the portable implementation" : fault);
      if (!has_crashed) continue;
      checks.push_back({"gpu kernels after that", false, "run braid doctor again, and it will pass over that one"});
      return;
    }
  }
}

std::string gemm_in_hardware(DType type) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (!kernels::cpu::multiplies_natively(type))
      throw RunError("this CPU lacks it, so that precision saves memory and no time");
    ops::KernelSet kernel_set{.onednn_gemm = true};
    if (const std::string fault = ops::check_kernels(kernel_set, c10::kCPU, type)[0].fault; !fault.empty())
      throw RunError("{}", fault);
    return "oneDNN's matmul primitive";
  }
  throw RunError("this build has no oneDNN");
}

c10::Device visible_gpu() {
  const c10::Device device = ops::open_device("auto");
  if (!device.is_cpu()) return device;
  throw RunError("{}", ops::find_accelerators("auto").type == "auto" ? "this LibTorch was built for the CPU alone"
                                                                     : "LibTorch sees no GPU");
}

std::string one_rank_over_nccl() {
  const c10::Device device = visible_gpu();
  const auto connect = plan::serve_on_loopback().first.for_device("doctor", 0, device);
  if (!connect) throw RunError("this build has none for {}, so its tensors go through Gloo", device.str());
  const Tensor values = at::ones({100}, device);
  (*connect)("doctor", {0})->all_reduce(values, {});
  if (values.sum().item<double>() != 100) throw RunError("the sum came out wrong");
  return "a group of one rank started, and ran a collective";
}

std::string two_ranks_over_loopback() {
  plan::on_two_loopback_ranks([](comm::Comm& comm) {
    const Tensor values = at::ones({100});
    comm.all_reduce(values, at::ones({100}));
    if (values.sum().item<double>() != 200) throw RunError("the sum of two ranks came out wrong");
  });
  return "two ranks summed a tensor";
}

std::string write_lock_and_rename(const Path& folder) {
  const Path existing = nearest_existing(folder);
  const StagedFolder scratch(existing / fmt::format(".braid-doctor-{}", getpid()));
  write_file_atomically(scratch.path() / "file", "text");
  File(scratch.path() / "file", File::Mode::append).lock(false);
  return fmt::format("a file in {} was written, synced, renamed and locked", existing);
}

std::string offload_to_this_folder() {
  const Tensor buffers = ops::host_bytes(c10::kCPU, kDiskBlock * 2 * kDiskDepth);
  disk::ScratchFile file(std::filesystem::current_path(), {static_cast<char*>(buffers.data_ptr()), buffers.nbytes()});
  const int64_t offset = file.extend(kDiskBlock);
  file.write(offset, kDiskBlock, [](std::span<char> piece, int64_t) { std::ranges::fill(piece, 'x'); });
  file.read(offset, kDiskBlock, [](std::span<char> piece, int64_t) {
    if (std::ranges::count(piece, 'x') != kDiskBlock) throw RunError("a block came back changed");
  });
  if (file.fallback_warnings().empty()) return "by io_uring, with O_DIRECT";
  return fmt::format("but {}", fmt::join(file.fallback_warnings(), ", and "));
}

std::string gpu_direct_storage() {
  if (!ops::OffloadDisk(visible_gpu(), std::filesystem::current_path(), kDiskBlock * 2 * kDiskDepth)
           .reaches_gpu_directly())
    throw RunError("cuFile is missing or does not work here, so offloading to disk goes through the host");
  return "a block went from the GPU to this folder and back";
}

}  // namespace

std::vector<Check> check_kernels() {
  ops::start_host();
  std::vector<Check> checks;
  add_kernel_checks(checks, c10::kCPU, {DType::f32});
  for (const DType type : {DType::bf16, DType::f16})
    checks.push_back(
        run_check(fmt::format("cpu {} in hardware", name_of(type)), [&] { return gemm_in_hardware(type); }));
  checks.push_back(run_check("gpu portable ops", [] {
    ops::check_portable_kernels(visible_gpu());
    return "on " + visible_gpu().str();
  }));
  if (checks.back().works) add_kernel_checks(checks, visible_gpu(), {ops::choose_precision({"auto"}), DType::f32});
  return checks;
}

std::vector<Check> check_io() {
  ops::keep_libtorch_quiet();
  return {
      run_check("gloo over loopback", two_ranks_over_loopback),
      run_check("nccl", one_rank_over_nccl),
      run_check("hub cache", [] { return write_lock_and_rename(hub::read_environment().cache); }),
      run_check("checkpoints in this folder", [] { return write_lock_and_rename(std::filesystem::current_path()); }),
      run_check("offload to this folder", offload_to_this_folder),
      run_check("gpudirect storage", gpu_direct_storage)};
}

}  // namespace braid::cli
