#include "cli/launch_commands.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "base/json.h"
#include "launch/rank_env.h"

namespace braid::cli {
namespace {

std::string shell_quote(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,:/@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

// Returns the worker's command line. Every setting becomes a flag, so no node needs the config files. Options that
// place the ranks are left out, since the launcher sets them.
std::string worker_command(const config::Settings& settings) {
  const std::set<std::string_view> placement_options{"ranks",       "nnodes",      "node_rank",
                                                     "master_addr", "master_port", "print_launch"};
  std::string command = shell_quote(std::filesystem::read_symlink("/proc/self/exe")) + " train";
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      if (!settings.is_set(option.name) || placement_options.contains(option.name) ||
          area.name == config::kOtherToolsArea)
        continue;
      const Json value = config::option_value(settings.options(), option);
      if (value.is_null()) continue;
      for (const Json& item : option.is_list() ? value : Json::array({value})) {
        command += fmt::format(" {} {}", option.flag(),
                               shell_quote(item.is_string() ? item.get<std::string>() : to_line(item)));
      }
    }
  }
  return command;
}

struct LaunchCommand {
  std::string_view launcher;
  std::string_view where;  // where to run the command in a multi-node job
  std::string text;
};

}  // namespace

std::string launch_commands(const config::Settings& settings, int ranks, bool on_cpu) {
  const config::Options& options = settings.options();
  const int64_t nodes = options.nnodes.value_or(1);
  const int64_t world = nodes * ranks;
  const bool port_given = options.master_port > 0;
  // Formats a launcher's own rendezvous flags. A single-node job needs only the port, and only if the user chose one.
  const auto rendezvous_flags = [&](std::string_view multi_node_flags, std::string_view port_flag) {
    const std::string port =
        fmt::format(" {} {}", port_flag, port_given ? *options.master_port : launch::kDefaultMasterPort);
    if (nodes == 1) return port_given ? port : "";
    return fmt::format(fmt::runtime(multi_node_flags), fmt::arg("nodes", nodes),
                       fmt::arg("master", shell_quote(options.master_addr)),
                       fmt::arg("node", options.node_rank ? std::to_string(*options.node_rank) : R"("$NODE_RANK")")) +
           port;
  };
  const std::string torch_style =
      rendezvous_flags(" --nnodes {nodes} --node-rank {node} --master-addr {master}", "--master-port");
  const std::string worker = worker_command(settings);
  const std::string_view each_node = options.node_rank ? "on this node" : "on each node, with NODE_RANK set";

  const std::vector<LaunchCommand> commands{
      {"braid", each_node, fmt::format("{} --ranks {}{}", worker, ranks, torch_style)},
      {"torchrun", each_node,
       fmt::format("torchrun{} --nproc-per-node {} --no-python {}", torch_style.empty() ? " --standalone" : torch_style,
                   ranks, worker)},
      // accelerate needs --multi_gpu to start several processes, even on CPU.
      {"accelerate", each_node,
       fmt::format("accelerate launch{} --num_processes {}{} --no_python {}", world > 1 ? " --multi_gpu" : "", world,
                   rendezvous_flags(" --num_machines {nodes} --machine_rank {node} --main_process_ip {master}",
                                    "--main_process_port"),
                   worker)},
      {"deepspeed", "on the first node in the file hostfile",
       fmt::format("{}deepspeed --num_accelerators {}{} --no_python {}", on_cpu ? "DS_ACCELERATOR=cpu " : "", ranks,
                   rendezvous_flags(" --hostfile hostfile --num_nodes {nodes} --master_addr {master}", "--master_port"),
                   worker)},
      // Without the last two flags, srun may kill ranks while they save, or wait forever for a frozen one.
      {"srun", "once",
       fmt::format("srun --nodes {} --ntasks-per-node {}{} --kill-on-bad-exit=0 --wait=30 {}{}", nodes, ranks,
                   on_cpu ? "" : fmt::format(" --gpus-per-node {}", ranks), worker,
                   port_given ? fmt::format(" --master-port {}", *options.master_port) : "")},
      // Without --bind-to none, Open MPI would bind each rank to one core.
      {"mpirun", "on the first node in the file hostfile",
       fmt::format("mpirun -np {}{} --bind-to none {}{}", world,
                   nodes > 1 ? fmt::format(" --hostfile hostfile -N {}", ranks) : "", worker,
                   rendezvous_flags(" --master-addr {master}", "--master-port"))},
  };
  std::string listing;
  for (const auto& [launcher, where, text] : commands) {
    if (options.print_launch.word == launcher) return text + "\n";
    listing += fmt::format("# {}{}{}\n{}\n", launcher, nodes > 1 ? ", " : "", nodes > 1 ? where : "", text);
  }
  return listing;
}

}  // namespace braid::cli
