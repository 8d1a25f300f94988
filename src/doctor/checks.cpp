#include "doctor/checks.h"

#include <future>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <hwy/targets.h>
#include <unistd.h>

#include "comm/gloo.h"
#include "core/error.h"
#include "core/files.h"
#include "hub/environment.h"
#include "kernels/cpu/gemm.h"
#include "launch/socket.h"
#include "ops/attention.h"
#include "ops/device.h"
#include "ops/log_probs.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/optimizer.h"
#include "ops/swiglu.h"

namespace braid {
namespace {

// `attempt` returns how it works, or throws why not.
Check tried(std::string name, const std::function<std::string()>& attempt) {
  try {
    std::string how = attempt();
    return {std::move(name), true, std::move(how)};
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    return {std::move(name), false, std::string(cause.substr(0, cause.find('\n')))};
  }
}

Tensor sample(const ops::Context& context, at::IntArrayRef shape) {
  const Tensor values = at::arange(c10::multiply_integers(shape), at::kFloat).sin().view(shape);
  return values.to(context.device(), ops::scalar_type(context.precision()));
}

using Computation = Tensor (*)(ops::Context&);

Tensor some_products(ops::Context& context) {
  return ops::matmul(context, sample(context, {40, 64}), sample(context, {48, 64}).t());
}

Tensor some_attention(ops::Context& context) {
  const ops::Qkv qkv{sample(context, {40, 4, 32}), sample(context, {40, 2, 32}), sample(context, {40, 2, 32})};
  const ops::Qkv gradients{qkv.q.clone(), qkv.k.clone(), qkv.v.clone()};
  const ops::AttentionSpan span{0, 40, 0, 40};
  ops::attention_backward(context, qkv, {{&span, 1}}, ops::attention(context, qkv, {{&span, 1}}), qkv.q, gradients);
  return gradients.q;
}

Tensor some_norms(ops::Context& context) {
  return ops::rms_norm(context, sample(context, {8, 70}), {sample(context, {70}), 1e-5});
}

Tensor some_rotations(ops::Context& context) {
  return ops::rope(context, sample(context, {8, 2, 32}), sample(context, {8, 32}), {});
}

Tensor some_gates(ops::Context& context) {
  return ops::swiglu(context, sample(context, {8, 70}));
}

Tensor some_log_probs(ops::Context& context) {
  return ops::log_probs(context, sample(context, {8, 70}), at::arange(8, at::kLong).to(context.device())).of_targets;
}

Tensor some_updates(ops::Context& context) {
  const Tensor state = sample(context, {4, 70}).abs();
  ops::adamw(context, {1, 1, 0.1F, 0.9F, 0.1F, 0.1F, 1, 1e-8F}, state[0], state[1], state[2], state[3]);
  return state;
}

void compare_with_portable(Computation compute, c10::Device device, DType precision) {
  ops::Context tested(device, ops::Kernels::fastest, precision);
  ops::Context reference(at::kCPU, ops::Kernels::portable, precision);
  const Tensor expected = compute(reference).to(at::kFloat);
  const auto error = ((compute(tested).cpu() - expected).norm() / expected.norm()).item<double>();
  if (!(error < (precision == DType::f32 ? 1e-4 : 1e-2)))
    throw RunError("it differs from the portable form by {:.1e}", error);
}

std::string two_ranks_over_loopback() {
  Socket listener = Socket::listen("127.0.0.1", 0);
  const int port = listener.own_port();
  constexpr std::chrono::seconds kTimeout{10};
  const std::array stores{Rendezvous("127.0.0.1", port, listener.release(), kTimeout),
                          Rendezvous("127.0.0.1", port, std::nullopt, kTimeout)};
  const auto sum_on = [](const Connect& connect) {
    const Tensor values = at::ones({100});
    std::shared_ptr<Comm> comm = connect("doctor", {0, 1});
    comm->all_reduce(values, at::ones({100}));
    return std::pair(values.sum().item<double>(), comm);
  };
  const Connect first = stores[0].gloo("doctor", 0, "127.0.0.1", "");
  auto second = std::async(std::launch::async, sum_on, stores[1].gloo("doctor", 1, "127.0.0.1", ""));
  const auto own = sum_on(first);
  if (own.first != 200 || second.get().first != 200) throw RunError("the sum of two ranks came out wrong");
  return "two ranks summed a tensor";
}

std::string write_lock_and_rename(const Path& folder) {
  Path existing = std::filesystem::absolute(folder);
  while (!std::filesystem::exists(existing)) existing = existing.parent_path();
  const StagedFolder scratch(existing / fmt::format(".braid-doctor-{}", getpid()));
  write_file_atomically(scratch.path() / "file", "text");
  File(scratch.path() / "file", File::Mode::append).lock(false);
  return fmt::format("a file in {} was written, synced, renamed and locked", existing);
}

}  // namespace

std::vector<Check> check_kernels() {
  ops::start_host(std::nullopt);
  const std::string simd = fmt::format("Highway, with {}", hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0]));
  const bool by_sgemm = kernels::cpu::fastest_gemm_route() == kernels::cpu::GemmRoute::sgemm;
  const std::tuple<const char*, Computation, std::string> fused[] = {
      {"gemm", some_products, by_sgemm ? "oneDNN's sgemm" : "oneDNN's matmul primitive"},
      {"attention", some_attention, simd},
      {"rms_norm", some_norms, simd},
      {"rope", some_rotations, simd},
      {"swiglu", some_gates, simd},
      {"cross_entropy", some_log_probs, simd},
      {"adamw", some_updates, simd}};
  std::vector<Check> checks;
  for (const auto& one : fused) {
    checks.push_back(tried(fmt::format("cpu {}", std::get<0>(one)), [&] {
      compare_with_portable(std::get<1>(one), at::kCPU, DType::f32);
      return std::get<2>(one);
    }));
  }
  for (const DType type : {DType::bf16, DType::f16}) {
    checks.push_back(tried(fmt::format("cpu {} in hardware", name_of(type)), [&] {
      if (!kernels::cpu::multiplies_natively(type))
        throw RunError("this CPU lacks it, so that precision saves memory and no time");
      compare_with_portable(some_products, at::kCPU, type);
      return "oneDNN's matmul primitive";
    }));
  }
  checks.push_back(tried("gpu portable ops", [&] {
    const c10::Device device = ops::open_device("auto");
    if (device.is_cpu())
      throw RunError("{}", ops::find_accelerators("auto").type == "auto" ? "this LibTorch was built for the CPU alone"
                                                                         : "LibTorch sees no GPU");
    for (const auto& one : fused) compare_with_portable(std::get<1>(one), device, DType::f32);
    return "on " + device.str();
  }));
  return checks;
}

std::vector<Check> check_io() {
  ops::keep_libtorch_quiet();
  return {tried("gloo over loopback", two_ranks_over_loopback),
          tried("hub cache", [] { return write_lock_and_rename(hub::read_environment().cache); }),
          tried("checkpoints in this folder", [] { return write_lock_and_rename(std::filesystem::current_path()); })};
}

}  // namespace braid
