#include "launch/rank_env.h"

#include <charconv>
#include <ranges>

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/random.h"

namespace braid::launch {
namespace {

std::optional<int> int_variable(const char* name) {
  const std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < 0)
    throw InputError("the variable {} must be a whole number, not '{}'", name, text);
  return value;
}

std::optional<int> either_int_variable(const char* name, const char* other) {
  return int_variable(name) ? int_variable(name) : int_variable(other);
}

// Returns the first host of a Slurm node list: "gpu007" for "gpu[007-009,012],cpu1".
std::string first_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    const size_t open = std::min(list.find_first_of("[,"), list.size());
    host += list.substr(0, open);
    list.remove_prefix(open);
    if (!list.starts_with('[')) break;
    host += list.substr(1, list.find_first_of("-,]") - 1);
    list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
  }
  return host;
}

// Reads one node's entry in Slurm's task counts: "4(x2),3" means 4 on nodes 0 and 1, and 3 on node 2.
std::optional<int> tasks_on_node(const std::string& counts, int node) {
  for (const auto range : std::views::split(counts, ',')) {
    const std::string entry(range.begin(), range.end());
    const size_t times = entry.find('x');
    node -= times == std::string::npos ? 1 : std::stoi(entry.substr(times + 1));
    if (node < 0) return std::stoi(entry);
  }
  return std::nullopt;
}

// mpirun and srun provide no port, so one is derived from the job's id. It lies below the ephemeral port range.
int port_for_job(const std::string& job) {
  return static_cast<int>(15000 + RandomKey(0).with(job).bits(0) % 14000);
}

std::string torch_style_launcher() {
  if (!variable("BRAID_LAUNCHER").empty()) return "braid";
  if (!variable("TORCHELASTIC_RUN_ID").empty()) return "torchrun";
  return variable("CROSS_RANK").empty() ? "" : "deepspeed";
}

// The order of the checks matters, because torchrun and mpirun often run inside a Slurm step.
std::optional<RankEnv> rank_env_in_variables() {
  // MPICH provides no job id, but all ranks on one node have the same parent process.
  const std::string parent = std::to_string(getppid());
  if (int_variable("RANK") && int_variable("WORLD_SIZE")) {
    return RankEnv{.launcher = torch_style_launcher(),
                   .rank = *int_variable("RANK"),
                   .world_size = *int_variable("WORLD_SIZE"),
                   .local_rank = int_variable("LOCAL_RANK").value_or(0),
                   .local_size = either_int_variable("LOCAL_WORLD_SIZE", "LOCAL_SIZE"),
                   .node_rank = either_int_variable("GROUP_RANK", "CROSS_RANK"),
                   .launcher_serves_store = variable("TORCHELASTIC_USE_AGENT_STORE") == "True",
                   .store_listener = int_variable("BRAID_STORE_FD"),
                   .heartbeat_pipe = int_variable("BRAID_PULSE_FD")};
  }
  if (int_variable("OMPI_COMM_WORLD_RANK") && int_variable("OMPI_COMM_WORLD_SIZE")) {
    const std::string job = variable("PMIX_NAMESPACE");
    return RankEnv{.launcher = "mpirun",
                   .rank = *int_variable("OMPI_COMM_WORLD_RANK"),
                   .world_size = *int_variable("OMPI_COMM_WORLD_SIZE"),
                   .local_rank = int_variable("OMPI_COMM_WORLD_LOCAL_RANK").value_or(0),
                   .local_size = int_variable("OMPI_COMM_WORLD_LOCAL_SIZE"),
                   .master_port = port_for_job(job.empty() ? parent : job)};
  }
  if (int_variable("PMI_RANK") && int_variable("PMI_SIZE") && int_variable("MPI_LOCALRANKID")) {
    RankEnv rank_env{.launcher = "mpirun",
                     .rank = *int_variable("PMI_RANK"),
                     .world_size = *int_variable("PMI_SIZE"),
                     .local_rank = *int_variable("MPI_LOCALRANKID"),
                     .local_size = int_variable("MPI_LOCALNRANKS")};
    rank_env.master_port = rank_env.on_one_node() ? port_for_job(parent) : kDefaultMasterPort;
    return rank_env;
  }
  // A Slurm step with one task is a shell or a script, which may start ranks of its own.
  if (int_variable("SLURM_PROCID") && int_variable("SLURM_STEP_NUM_TASKS") > 1) {
    const std::string nodes = variable("SLURM_STEP_NODELIST");
    return RankEnv{
        .launcher = "srun",
        .rank = *int_variable("SLURM_PROCID"),
        .world_size = *int_variable("SLURM_STEP_NUM_TASKS"),
        .local_rank = int_variable("SLURM_LOCALID").value_or(0),
        .local_size = tasks_on_node(variable("SLURM_STEP_TASKS_PER_NODE"), int_variable("SLURM_NODEID").value_or(0)),
        .node_rank = int_variable("SLURM_NODEID"),
        .master_addr = first_host(nodes.empty() ? variable("SLURM_JOB_NODELIST") : nodes),
        .master_port = port_for_job(variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID"))};
  }
  return std::nullopt;
}

void refuse_contradictions(const RankEnv& rank_env, const LaunchConfig& config) {
  const std::string launcher = rank_env.launcher.empty() ? "the launcher" : rank_env.launcher;
  std::vector<std::string> problems;
  const std::optional<int64_t> ranks = config.ranks;
  const int64_t nodes = config.nnodes.value_or(1);
  if (ranks && rank_env.local_size && *ranks != *rank_env.local_size) {
    problems.push_back(
        fmt::format("ranks is {}, but {} started {} on this node", *ranks, launcher, *rank_env.local_size));
  } else if (ranks && (config.nnodes || !rank_env.local_size) && *ranks * nodes != rank_env.world_size) {
    problems.push_back(fmt::format("ranks is {} and nnodes is {}, but {} set a world size of {}", *ranks, nodes,
                                   launcher, rank_env.world_size));
  } else if (config.nnodes && rank_env.local_size && nodes * *rank_env.local_size != rank_env.world_size) {
    problems.push_back(fmt::format("nnodes is {}, but {} set a world size of {} with {} on this node", nodes, launcher,
                                   rank_env.world_size, *rank_env.local_size));
  }
  if (config.node_rank && rank_env.node_rank && *config.node_rank != *rank_env.node_rank) {
    problems.push_back(
        fmt::format("node_rank is {}, but {} made this node {}", *config.node_rank, launcher, *rank_env.node_rank));
  }
  const std::string address = variable("MASTER_ADDR");
  if (!config.master_addr.empty() && !address.empty() && config.master_addr != address && !rank_env.on_one_node()) {
    problems.push_back(fmt::format("master_addr is {}, but MASTER_ADDR is {}", config.master_addr, address));
  }
  if (const auto port = int_variable("MASTER_PORT"); config.master_port > 0 && port && *config.master_port != *port) {
    problems.push_back(fmt::format("master_port is {}, but MASTER_PORT is {}", *config.master_port, *port));
  }
  if (rank_env.rank >= rank_env.world_size ||
      rank_env.local_rank >= rank_env.local_size.value_or(rank_env.world_size)) {
    problems.push_back(fmt::format("{} made this rank {} (local rank {}) with a world size of {}", launcher,
                                   rank_env.rank, rank_env.local_rank, rank_env.world_size));
  }
  if (!problems.empty()) throw InputError("{}", fmt::join(problems, "\n       "));
}

void resolve_rendezvous_address(RankEnv& rank_env, const LaunchConfig& config) {
  for (const std::string& address : {variable("MASTER_ADDR"), config.master_addr}) {
    if (!address.empty()) rank_env.master_addr = address;
  }
  rank_env.master_port =
      config.master_port > 0 ? *config.master_port : int_variable("MASTER_PORT").value_or(rank_env.master_port);
  if (rank_env.on_one_node() && !rank_env.launcher_serves_store) rank_env.master_addr = "127.0.0.1";
  if (rank_env.world_size == 1) return;
  if (rank_env.master_addr.empty())
    throw InputError("{} ranks on several nodes need master_addr, the node of rank 0", rank_env.world_size);
  if (rank_env.master_port == 0 || rank_env.master_port > 65535)
    throw InputError("{} ranks need a rendezvous port: set master_port or MASTER_PORT", rank_env.world_size);
}

}  // namespace

std::optional<RankEnv> read_rank_env(const LaunchConfig& config) {
  std::optional<RankEnv> rank_env = rank_env_in_variables();
  if (!rank_env) return rank_env;
  refuse_contradictions(*rank_env, config);
  resolve_rendezvous_address(*rank_env, config);
  return rank_env;
}

bool another_process_logs_settings() {
  const std::optional<RankEnv> rank_env = rank_env_in_variables();
  return rank_env && (rank_env->rank > 0 || rank_env->launcher == "braid");
}

}  // namespace braid::launch
