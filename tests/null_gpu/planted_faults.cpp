// Preloaded before the null GPU, this plants in a real run each fault that PLANTED names.
//
//   host_read        the host reads a tensor on the device after a step
//   capture_wait     the host waits for a value while a CUDA graph is being captured
//   private_pools    each graph gets a memory pool of its own
//   killed           a process is killed once it has taken three steps
//   moving_cache     no fault in itself: the KV cache lands elsewhere in each rollout, so graphs are recorded again

#include <csignal>
#include <cstdlib>
#include <string_view>

#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <dlfcn.h>

namespace {

bool is_planted(std::string_view fault) {
  const char* planted = std::getenv("PLANTED");
  return planted != nullptr && std::string_view(planted).find(fault) != std::string_view::npos;
}

at::Tensor floats_on_device(int64_t count) {
  return at::empty({count}, at::TensorOptions(at::kCUDA));
}

// The definition that this library's hides.
template <typename... Arguments>
void call_next(const char* symbol, Arguments... arguments) {
  reinterpret_cast<void (*)(Arguments...)>(dlsym(RTLD_NEXT, symbol))(arguments...);
}

}  // namespace

extern "C" void braid_reached_point(const char* name) {
  call_next("braid_reached_point", name);
  if (std::string_view(name) != "step ended") return;
  static int steps = 0;
  if (is_planted("killed") && ++steps == 3) std::raise(SIGKILL);
  if (is_planted("host_read")) {
    [[maybe_unused]] const volatile float value = *floats_on_device(1).const_data_ptr<float>();
  }
  if (is_planted("moving_cache")) {
    static auto& foreign_files_error = *new at::Tensor;
    foreign_files_error = foreign_files_error.defined() ? at::Tensor() : floats_on_device(1 << 19);
  }
}

void at::cuda::CUDAGraph::capture_begin(MempoolId_t pool, cudaStreamCaptureMode mode) {
  call_next("_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode", this,
            is_planted("private_pools") ? MempoolId_t{0, 0} : pool, mode);
  if (is_planted("capture_wait")) floats_on_device(1).item<float>();
}
