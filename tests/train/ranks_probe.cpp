// Trains on in-process ranks. Each line in has "ranks" and "options", and may have "nodes", "stress_seed",
// "collective_delay_ms" and "compute_delay_ms". Each line out has "error", null if the run finished,
// and in a CUDA build "waits": how often ATen made the host wait for the GPU.

#include <atomic>
#include <iostream>

#ifdef BRAID_CUDA
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDAStream.h>
#endif

#include "backend/comm/in_process.h"
#include "backend/device/device.h"
#include "backend/device/host_pool.h"
#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "config/recipes.h"
#include "train/resolve.h"
#include "train/train.h"

namespace braid::train {
namespace {

// On a GPU it is this thread's stream that stalls, while the host runs ahead.
void stall(std::chrono::microseconds time) {
#ifdef BRAID_CUDA
  constexpr int64_t kCyclesInAMicrosecond = 500;
  if (c10::cuda::device_count() > 0)
    return time.count() > 0 ? at::cuda::sleep(time.count() * kCyclesInAMicrosecond) : void();
#endif
  std::this_thread::sleep_for(time);
}

struct WaitCounter : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    waits += warning.msg().starts_with("called a synchronizing") ? 1 : 0;
  }

  std::atomic<int> waits = 0;
};

std::function<void(StreamId)> delays(const Json& request, int rank) {
  return [&request, rank, calls = PerStream<uint64_t>{}](StreamId stream) mutable {
    const char* fixed = stream == StreamId::compute ? "compute_delay_ms" : "collective_delay_ms";
    stall(std::chrono::milliseconds(request.value(fixed, 0)));
    if (!request.contains("stress_seed")) return;
    // A few long stalls reorder more than many short ones.
    const uint64_t drawn = RandomKey(request["stress_seed"].get<uint64_t>())
                               .with(rank)
                               .with(static_cast<int>(stream))
                               .bits(calls[stream]++);
    if (drawn % (stream == StreamId::compute ? 32 : 3) == 0) stall(std::chrono::microseconds(drawn / 96 % 5000));
  };
}

int run(const Json& request) {
  config::Settings settings(config::kTrain);
  for (const auto& [name, value] : request["options"].items()) {
    settings.set(config::find_option(name, config::kTrain, name),
                 {value.is_string() ? value.get<std::string>() : to_line(value)}, name);
  }
  config::apply_recipe(settings);
  check_training_settings(settings, request["ranks"]);
  ops::HostPool::global().poison_released_blocks(request.contains("stress_seed"));
  WaitCounter counter;
#ifdef BRAID_CUDA
  c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
#endif
  comm::run_ranks_in_process(
      request["ranks"],
      [&](comm::World& world) {
        log::silence_this_thread();
        const c10::WarningUtils::WarningHandlerGuard counting(&counter);
#ifdef BRAID_CUDA
        // On a shared stream, one rank's wait would hide another's missing one.
        if (c10::cuda::device_count() > 0) c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
#endif
        world.delay_hook = delays(request, world.rank());
        plan::Machine machine =
            plan::described_machine(ops::open_device(settings.options().device).is_cpu() ? "laptop" : "H100");
        // The ranks share one copy of the GPU's libraries.
        if (!machine.on_cpu()) machine.host_runtime_bytes /= world.size();
        train(settings, world, machine);
      },
      request.value("nodes", 1));
  return counter.waits;
}

}  // namespace
}  // namespace braid::train

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    braid::Json answer{{"error", nullptr}};
    try {
      answer["waits"] = braid::train::run(braid::parse_json(line, "request"));
    } catch (const std::exception& error) {
      answer["error"] = error.what();
    }
    std::cout << braid::to_line(answer) << '\n';
  }
}
