#include "launch/commands.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "base/json.h"
#include "launch/rank_env.h"

namespace braid::launch {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,:/@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

// Every setting as a flag, so that no node needs the files that had them. Where ranks run is the launcher's to say.
std::string worker_command(const config::Settings& settings) {
  const std::set<std::string_view> placing{"ranks",       "nnodes",      "node_rank",
                                           "master_addr", "master_port", "print_launch"};
  std::string command = shell_word(std::filesystem::read_symlink("/proc/self/exe")) + " train";
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      if (!settings.is_set(option.name) || placing.contains(option.name) || area.name == config::kOtherToolsArea)
        continue;
      const Json value = config::option_value(settings.options(), option);
      if (value.is_null()) continue;
      for (const Json& item : option.is_list() ? value : Json::array({value})) {
        command += fmt::format(" {} {}", option.flag(),
                               shell_word(item.is_string() ? item.get<std::string>() : to_line(item)));
      }
    }
  }
  return command;
}

struct LaunchCommand {
  std::string_view launcher;
  std::string_view where;  // with several nodes
  std::string text;
};

}  // namespace

std::string launch_commands(const config::Settings& settings, int ranks, bool on_cpu) {
  const config::Options& options = settings.options();
  const int64_t nodes = options.nnodes.value_or(1);
  const int64_t world = nodes * ranks;
  const bool port_given = options.master_port > 0;
  // Fills in a launcher's own flags for the meeting point, which one node needs only for a chosen port.
  const auto meeting = [&](std::string_view several_nodes, std::string_view port_flag) {
    const std::string port = fmt::format(" {} {}", port_flag, port_given ? *options.master_port : kDefaultMasterPort);
    if (nodes == 1) return port_given ? port : "";
    return fmt::format(fmt::runtime(several_nodes), fmt::arg("nodes", nodes),
                       fmt::arg("master", shell_word(options.master_addr)),
                       fmt::arg("node", options.node_rank ? std::to_string(*options.node_rank) : R"("$NODE_RANK")")) +
           port;
  };
  const std::string torch_style =
      meeting(" --nnodes {nodes} --node-rank {node} --master-addr {master}", "--master-port");
  const std::string worker = worker_command(settings);
  const std::string_view each_node = options.node_rank ? "on this node" : "on each node, with NODE_RANK set";

  const std::vector<LaunchCommand> commands{
      {"braid", each_node, fmt::format("{} --ranks {}{}", worker, ranks, torch_style)},
      {"torchrun", each_node,
       fmt::format("torchrun{} --nproc-per-node {} --no-python {}", torch_style.empty() ? " --standalone" : torch_style,
                   ranks, worker)},
      // --multi_gpu is what starts several processes, on CPU too.
      {"accelerate", each_node,
       fmt::format(
           "accelerate launch{} --num_processes {}{} --no_python {}", world > 1 ? " --multi_gpu" : "", world,
           meeting(" --num_machines {nodes} --machine_rank {node} --main_process_ip {master}", "--main_process_port"),
           worker)},
      {"deepspeed", "on the first node in the file hostfile",
       fmt::format("{}deepspeed --num_accelerators {}{} --no_python {}", on_cpu ? "DS_ACCELERATOR=cpu " : "", ranks,
                   meeting(" --hostfile hostfile --num_nodes {nodes} --master_addr {master}", "--master_port"),
                   worker)},
      {"srun", "once",
       fmt::format("srun --nodes {} --ntasks-per-node {}{} {}{}", nodes, ranks,
                   on_cpu ? "" : fmt::format(" --gpus-per-node {}", ranks), worker,
                   port_given ? fmt::format(" --master-port {}", *options.master_port) : "")},
      // Unbound, because Open MPI would give each rank one core.
      {"mpirun", "on the first node in the file hostfile",
       fmt::format("mpirun -np {}{} --bind-to none {}{}", world,
                   nodes > 1 ? fmt::format(" --hostfile hostfile -N {}", ranks) : "", worker,
                   meeting(" --master-addr {master}", "--master-port"))},
  };
  std::string page;
  for (const auto& [launcher, where, text] : commands) {
    if (options.print_launch.word == launcher) return text + "\n";
    page += fmt::format("# {}{}{}\n{}\n", launcher, nodes > 1 ? ", " : "", nodes > 1 ? where : "", text);
  }
  return page;
}

}  // namespace braid::launch
