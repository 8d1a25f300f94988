#include "plan/measure.h"

#include <chrono>
#include <cstring>
#include <future>

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <torch/version.h>
#include <unistd.h>

#include "backend/device/host_pool.h"
#include "backend/device/offload_disk.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "launch/cpus.h"
#include "launch/gpus.h"
#include "plan/loopback.h"

namespace braid::plan {
namespace {

// Returns the shortest of three timings of `work`. Reading the tensor that `work` returns waits for the device.
double min_seconds(const std::function<Tensor()>& work) {
  double fastest = INFINITY;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work().view(-1)[0].cpu();
    fastest = std::min(fastest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return fastest;
}

// Trains a tiny model for one step, so that the code and workspaces that training touches are resident.
void run_warmup_step(const MeasureConfig& config) {
  const Json model_config{{"model_type", "qwen3"},    {"vocab_size", 512},      {"hidden_size", 128},
                          {"intermediate_size", 256}, {"num_hidden_layers", 1}, {"num_attention_heads", 2},
                          {"num_key_value_heads", 1}, {"head_dim", 64}};
  comm::World single_rank;
  engine::Engine engine(model::open_pretrained({.config = model_config, .random_seed = 0}, {.everything = true}),
                        config.engine, single_rank);
  engine.store.prepare_to_train(engine.context);
  const std::vector<int32_t> tokens(300);
  Batch batch;
  batch.add(tokens, tokens);
  nn::NextTokenLoss objective(1);
  const engine::StepInputs inputs{{&batch, 1}, &objective, RandomKey(0), {1e-3, 0.9, 0.999, 1e-8}};
  engine.dry_run(engine.train_program(1), inputs);
  engine.run(engine.train_program(1), inputs);
}

// Measures FLOP/s over a linear layer's three GEMMs: forward, input gradient and weight gradient.
double gemm_flops(ops::Context context) {
  const int64_t size = context.device().is_cpu() ? 1024 : 4096;
  const auto matrix = [&](int64_t columns) {
    return context.zeros({size, columns}, ops::scalar_type(context.precision()));
  };
  const Tensor x = matrix(size);
  const Tensor weights = matrix(2 * size).view({-1, size});
  const Tensor y = matrix(2 * size);
  const double seconds = min_seconds([&] {
    ops::matmul(context, x, weights.t(), {y});
    ops::matmul(context, y, weights, {x});
    ops::matmul(context, y.t(), x, {weights});
    return Tensor(weights);
  });
  return 12.0 * size * size * size / seconds;
}

double copy_bandwidth(const Tensor& from, const Tensor& to) {
  return static_cast<double>(from.nbytes()) / min_seconds([&] { return to.copy_(from); });
}

void measure_bandwidths(ops::Context context, const MeasureConfig& config, Machine& machine) {
  constexpr int64_t kBytes = 32 << 20;
  const Tensor on_device = context.zeros({2, context.device().is_cpu() ? kBytes : 8 * kBytes}, at::kByte);
  const Tensor on_host = ops::host_bytes(context.device(), 2 * kBytes).view({2, kBytes});
  machine.memory_bandwidth = 2 * copy_bandwidth(on_device[0], on_device[1]);
  machine.host_bandwidth = 2 * copy_bandwidth(on_host[0], on_host[1]);
  machine.bus_bandwidth = copy_bandwidth(on_host[0], on_device[0].narrow(0, 0, kBytes)) / (machine.on_cpu() ? 2 : 1);
  constexpr int kLaunches = 200;
  const auto launch_small_kernels = [&] {
    Tensor small;
    for (int i = 0; i < kLaunches; ++i) small = ops::filled(context, 8, 0).add_(1);
    return small;
  };
  machine.launch_seconds = min_seconds(launch_small_kernels) / kLaunches;

  // The bandwidths between ranks are assumed, since measuring them would need other devices and nodes.
  const bool linked = !machine.on_cpu() && launch::interconnect(launch::read_gpus()) != launch::GpuLink::pcie;
  machine.node_bandwidth = linked ? 200e9 : machine.bus_bandwidth / 2;
  machine.network_bandwidth = machine.on_cpu() ? 1e9 : 10e9;

  machine.disk_read_bandwidth = machine.disk_write_bandwidth = 0.5e9;
  try {
    log::silence_this_thread();
    ops::OffloadDisk disk(c10::kCPU, nearest_existing(config.engine.offload_dir), 16 << 20);
    const int64_t offset = disk.extend(2 * kBytes);
    const Tensor all = on_host.view(-1);
    const auto write_buffer = [&] {
      disk.write(offset, all);
      return Tensor(all);
    };
    const auto read_buffer = [&] {
      disk.read(offset, all);
      return Tensor(all);
    };
    machine.disk_write_bandwidth = 2 * kBytes / min_seconds(write_buffer);
    machine.disk_read_bandwidth = 2 * kBytes / min_seconds(read_buffer);
    log::silence_this_thread(false);
  } catch (const RunError& error) {
    log::silence_this_thread(false);
    log::warn("the disk's bandwidth is a guess: {}", error.what());
  }
}

int64_t resident_without_tensors() {
  ops::HostPool::global().set_resident_limit(0);
  const int64_t bytes = resident_bytes();
  ops::HostPool::global().set_resident_limit(std::numeric_limits<int64_t>::max());
  return bytes;
}

// Runs an all-gather between two ranks over loopback. On CPU, its speed is the bandwidth inside a node.
void measure_loopback(Machine& machine) {
  ops::keep_libtorch_quiet();
  try {
    on_two_loopback_ranks([&](comm::Comm& comm) {
      const Tensor both = ops::host_bytes(c10::kCPU, 16 << 20);
      const double seconds = min_seconds([&] {
        comm.all_gather(both);
        return Tensor(both);
      });
      if (machine.on_cpu() && comm.rank() == 0) machine.node_bandwidth = both.numel() / (2 * seconds);
    });
  } catch (const std::exception& error) {
    log::warn("the bandwidth between ranks is a guess: {}", first_line(error.what()));
  }
}

// Runs a linear layer's three GEMMs on many shapes, to fill oneDNN's primitive cache. No size is a multiple of a block,
// since each kind of remainder has its own JIT code.
void run_many_gemm_shapes(const ops::Context& by_default) {
  DType precision = by_default.precision();
  // Braid's own GEMM generates no code, but a run in fp32 on the same machine does.
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (kernels::cpu::fastest_gemm_route(precision, precision) == kernels::cpu::GemmRoute::own_bf16)
      precision = DType::f32;
  }
  ops::Context context(by_default.device(), by_default.kernel_set(), precision);
  const at::ScalarType type = ops::scalar_type(precision);
  const Tensor weights = context.zeros({1100, 600}, type);
  for (int64_t rows = 300; rows < 350; ++rows) {
    const Tensor x = context.zeros({rows, weights.size(1)}, type);
    const Tensor y = ops::matmul(context, x, weights.t());
    ops::matmul(context, y, weights);
    ops::matmul(context, y.t(), x);
  }
}

std::string name_of_machine(bool on_cpu) {
  const std::vector<launch::Gpu> gpus = on_cpu ? std::vector<launch::Gpu>() : launch::read_gpus();
  return gpus.empty() ? launch::read_cpus().model : gpus[0].name;
}

std::string kernels_option(const MeasureConfig& config) {
  return config.engine.device.kernels == ops::KernelChoice::portable ? "portable" : "auto";
}

// Returns the file that caches the measurements. Its name is a hash of all that they depend on.
Path cache_file(const MeasureConfig& config, int threads) {
  const bool on_cpu = ops::open_device(config.engine.device.name).is_cpu();
  struct stat disk{};
  stat(nearest_existing(config.engine.offload_dir).c_str(), &disk);
  const Json key{BRAID_VERSION,
                 TORCH_VERSION,
                 name_of_machine(on_cpu),
                 kernels_option(config),
                 config.engine.device.disabled_kernels,
                 threads,
                 variable("ONEDNN_MAX_CPU_ISA"),
                 disk.st_dev,
                 is_writable_folder(nearest_existing(config.engine.offload_dir))};
  return braid_home() / "machines" / (Hash().add(to_line(key)).hex() + ".json");
}

// Sets the RAM and disk space that are available now. Unless the user asks for it, the planner offloads to a disk only
// if that saves memory (so not to tmpfs) and the disk is local to the node.
Machine with_current_capacity(Machine machine, const MeasureConfig& config) {
  machine.host_memory_bytes = usable_memory_bytes();
  const Path folder = nearest_existing(config.engine.offload_dir);
  const bool named = config.has_offload_dir;
  if (named && !is_writable_folder(folder))
    throw InputError("offload_dir: {} is not a folder that can be written", folder);
  const bool suits =
      config.engine.layout.offloads_to(Tier::disk) || (!is_in_memory(folder) && (named || !is_on_nfs(folder)));
  machine.disk_bytes = suits ? static_cast<int64_t>(std::filesystem::space(folder).available) : 0;
  return machine;
}

// Runs this executable again with `arguments`, and returns its standard output.
std::string run_braid_command(std::vector<std::string> arguments) {
  std::array<int, 2> pipe_ends{};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& word : arguments) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  File reader(fmt::format("/proc/self/fd/{}", pipe_ends[0]), File::Mode::read);
  for (const int end : pipe_ends) close(end);
  if (error != 0) throw RunError("cannot run braid {}: {}", arguments[1], std::strerror(error));
  std::string output = reader.read_rest();
  waitpid(child, nullptr, 0);
  if (output.empty()) throw RunError("braid {} failed", arguments[1]);
  return output;
}

}  // namespace

Machine measure_machine(const MeasureConfig& config) {
  const int threads = ops::start_host(config.threads);
  ops::DeviceRequest request = config.engine.device;
  const ops::Context default_context = ops::open_context(request);
  const bool on_cpu = default_context.device().is_cpu();
  Machine machine{.name = name_of_machine(on_cpu),
                  .device = on_cpu ? "cpu" : "gpu",
                  .precision = std::string(name_of(default_context.precision()))};
  run_warmup_step(config);
  if (!on_cpu) {
    machine.compute_capability = ops::nvidia_capability(default_context.device());
    machine.gpu_memory_bytes = ops::total_memory_bytes(default_context.device());
    machine.gpu_runtime_bytes = ops::peak_memory_bytes(default_context.device());
  }
  request.precision = DType::f32;
  machine.fp32_flops = gemm_flops(ops::open_context(request));
  machine.narrow_flops = default_context.precision() == DType::f32 ? machine.fp32_flops : gemm_flops(default_context);
  measure_bandwidths(default_context, config, machine);
  machine.host_runtime_bytes = resident_without_tensors() + ops::HostPool::kRoundingBytes;
  const auto growth_by = [](const auto& work) {
    const int64_t before = resident_without_tensors();
    work();
    return std::max<int64_t>(0, resident_without_tensors() - before);
  };
  machine.meeting_bytes = growth_by([&] { measure_loopback(machine); });
  // This runs on a new thread, whose primitive cache starts empty, so that the growth is the size of a full cache.
  const auto fill_primitive_cache = [&] {
    ops::start_host(threads);
    return growth_by([&] { run_many_gemm_shapes(default_context); });
  };
  if (on_cpu) machine.generated_code_bytes = std::async(std::launch::async, fill_primitive_cache).get();

  const Path file = cache_file(config, threads);
  try {
    std::filesystem::create_directories(file.parent_path());
    write_json(file, machine.to_json());
  } catch (const std::exception& error) {
    log::warn("the machine's measurements cannot be saved, so the next plan may differ: {}", error.what());
  }
  return with_current_capacity(machine, config);
}

Machine this_machine(const MeasureConfig& config) {
  const int threads = ops::start_host(config.threads);
  const Path file = cache_file(config, threads);
  std::error_code unwritable;
  std::filesystem::create_directories(file.parent_path(), unwritable);
  // The lock keeps two jobs that start together from disturbing each other's timings, or planning from different
  // measurements.
  std::optional<File> lock;
  if (access(file.parent_path().c_str(), R_OK) == 0 && !is_on_nfs(file)) {
    lock.emplace(file.parent_path(), File::Mode::read);
    lock->lock(true);
  }
  if (std::filesystem::exists(file, unwritable))
    return with_current_capacity(
        Machine::from_json(read_json_object(file), file.native() + " (braid measure rewrites it)"), config);
  // Opening a context reports bad options here. The child process would only fail.
  ops::open_context(config.engine.device);
  log::note("Measuring this machine, once.");
  std::vector<std::string> arguments{"braid",        "measure",
                                     "--device",     config.engine.device.name,
                                     "--kernels",    kernels_option(config),
                                     "--threads",    std::to_string(threads),
                                     "--output-dir", config.engine.offload_dir};
  for (const std::string& name : config.engine.device.disabled_kernels)
    arguments.insert(arguments.end(), {"--disable-kernels", name});
  const std::string printed = run_braid_command(std::move(arguments));
  return with_current_capacity(Machine::from_json(parse_json(printed, "braid measure"), "braid measure"), config);
}

}  // namespace braid::plan
