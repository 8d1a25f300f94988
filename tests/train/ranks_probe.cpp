// Trains on in-process ranks. Each line in has "ranks" and "options", and may have "nodes", "stress_seed",
// "collective_delay_ms" and "compute_delay_ms". Each line out is {"error"}, null if the run finished.

#include <iostream>

#include "comm/in_process.h"
#include "core/json.h"
#include "core/log.h"
#include "core/random.h"
#include "ops/host_pool.h"
#include "train/resolve.h"
#include "train/train.h"

namespace braid {
namespace {

std::function<void(Axis)> delays(const Json& request, int rank) {
  return [&request, rank, calls = PerAxis<uint64_t>{}](Axis lane) mutable {
    const char* fixed = lane == Axis::everyone ? "compute_delay_ms" : "collective_delay_ms";
    std::this_thread::sleep_for(std::chrono::milliseconds(request.value(fixed, 0)));
    if (!request.contains("stress_seed")) return;
    // A few long stalls reorder more than many short ones.
    const uint64_t drawn =
        RandomKey(request["stress_seed"].get<uint64_t>()).with(rank).with(static_cast<int>(lane)).bits(calls[lane]++);
    if (drawn % (lane == Axis::everyone ? 32 : 3) == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(drawn / 96 % 5000));
  };
}

void run(const Json& request) {
  Settings settings(kTrain);
  for (const auto& [name, value] : request["options"].items()) {
    settings.set(find_option(name, kTrain, name), {value.is_string() ? value.get<std::string>() : to_line(value)},
                 name);
  }
  check_training_settings(settings, request["ranks"]);
  ops::HostPool::global().poison_released_blocks(request.contains("stress_seed"));
  run_ranks_in_process(
      request["ranks"],
      [&](World& world) {
        log::silence_this_thread();
        world.disturb = delays(request, world.rank());
        train(settings, world);
      },
      request.value("nodes", 1));
}

}  // namespace
}  // namespace braid

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    braid::Json answer{{"error", nullptr}};
    try {
      braid::run(braid::parse_json(line, "request"));
    } catch (const std::exception& error) {
      answer["error"] = error.what();
    }
    std::cout << braid::to_line(answer) << '\n';
  }
}
