#include "launch/launcher.h"

#include <csignal>
#include <cstring>
#include <map>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"
#include "core/files.h"
#include "core/log.h"
#include "launch/meeting.h"
#include "launch/repeated_signal.h"

namespace braid {
namespace {

// How long the others get to end by themselves once one has failed.
constexpr unsigned kGraceSeconds = 5;

void set_variable(const char* name, const auto& value) {
  setenv(name, fmt::format("{}", value).c_str(), 1);
}

pid_t start_worker(const Path& program, std::span<const std::string> arguments, const sigset_t& mask,
                   int inherited_socket) {
  std::vector<char*> words{const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);
  const pid_t launcher = getpid();
  const pid_t worker = fork();
  if (worker < 0) throw RunError("cannot start a worker: {}", std::strerror(errno));
  if (worker > 0) return worker;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  if (inherited_socket >= 0) fcntl(inherited_socket, F_SETFD, 0);
  if (getppid() == launcher) execv(words[0], words.data());
  _exit(127);
}

void refuse_pipes(const Settings& settings) {
  const Options& options = settings.options();
  for (const auto& inputs : {options.data, options.eval_data, {options.chat_template, settings.file()}}) {
    for (const std::string& input : inputs) {
      if (std::filesystem::is_other(input))
        throw InputError("{} can be read only once, and each rank reads it. Save it as a file", input);
    }
  }
}

class Workers {
 public:
  // Signals are taken in wait(), and not by handlers, so they are blocked from before the first worker exists.
  Workers() {
    sigemptyset(&awaited_);
    for (const int number : {SIGCHLD, SIGALRM, SIGINT, SIGTERM}) sigaddset(&awaited_, number);
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
      std::signal(SIGHUP, SIG_DFL);
      sigaddset(&awaited_, SIGHUP);
    }
    std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited_, &workers_mask_);
  }

  void start(int rank, std::span<const std::string> arguments, int inherited_socket) {
    running_[start_worker(std::filesystem::read_symlink("/proc/self/exe"), arguments, workers_mask_,
                          inherited_socket)] = rank;
  }

  int wait() {
    std::signal(SIGPIPE, SIG_IGN);
    while (!running_.empty()) {
      const int number = sigwaitinfo(&awaited_, nullptr);
      if (number == SIGALRM) signal_all(SIGKILL);
      // A terminal has sent Ctrl-C to the workers too, and they would take the same signal again for a second one.
      if (number == SIGINT || number == SIGTERM || number == SIGHUP) {
        signal_all(number != SIGHUP && repeats_.is_second_request() ? SIGKILL : SIGUSR1);
        stop_signal_ = number;
      }
      reap();
    }
    return status_;
  }

 private:
  void signal_all(int number) {
    killed_ = killed_ || number == SIGKILL;
    for (const auto& [pid, rank] : running_) kill(pid, number);
  }

  void reap() {
    int how = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &how, WNOHANG)) > 0;) {
      const auto worker = running_.extract(pid);
      if (!worker || how == 0) continue;
      if (WIFSIGNALED(how) && !killed_ && stop_signal_ == 0) {
        log::note("braid: rank {} was ended by signal {} ({}){}", worker.mapped(), WTERMSIG(how),
                  strsignal(WTERMSIG(how)),
                  WTERMSIG(how) == SIGKILL ? ", which is what the system sends when memory runs out" : "");
      }
      if (status_ != 0) continue;
      const int after_signal = stop_signal_ != 0 ? 128 + stop_signal_ : 1;
      status_ = WIFEXITED(how) ? WEXITSTATUS(how) : after_signal;
      alarm(kGraceSeconds);
    }
  }

  sigset_t awaited_{};
  sigset_t workers_mask_{};
  std::map<pid_t, int> running_;
  int status_ = 0;
  int stop_signal_ = 0;
  RepeatedSignal repeats_;
  bool killed_ = false;
};

}  // namespace

void check_launch_options(const Options& options) {
  const int64_t nodes = options.nnodes.value_or(1);
  if (options.node_rank >= nodes)
    throw InputError("node_rank is {}, and must be below nnodes, {}", *options.node_rank, nodes);
  if (nodes == 1) {
    if (!options.master_addr.empty() && !is_loopback(options.master_addr))
      log::warn("master_addr is not used, since nnodes is 1");
    return;
  }
  if (options.master_addr.empty())
    throw InputError("nnodes {} needs master_addr, the name or address of node 0", nodes);
  if (!options.node_rank && !options.print_launch.on)
    throw InputError("nnodes {} needs node_rank, from 0 to {}", nodes, nodes - 1);
  if (options.master_port == 0)
    throw InputError("master_port 0 would be a port that the other nodes cannot know; choose one");
}

int launch_workers(const Settings& settings, int ranks, std::span<const std::string> arguments) {
  refuse_pipes(settings);
  const Options& options = settings.options();
  const int nodes = options.nnodes.value_or(1);
  const int node = options.node_rank.value_or(0);
  Seat seat{.world_size = nodes * ranks,
            .local_size = ranks,
            .master_addr = nodes > 1 ? options.master_addr : "127.0.0.1",
            .master_port = static_cast<int>(options.master_port.value_or(nodes > 1 ? kDefaultMasterPort : 0))};
  // Bound here and handed down, so that no other job can take the port in between.
  std::optional<Socket> listener;
  if (node == 0) seat.master_port = listener.emplace(listen_as_master(seat, seat.master_port)).own_port();
  if (node > 0) log::note("Starting this node's ranks, from {} on. Node 0 shows the progress.", node * ranks);

  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  set_variable("BRAID_LAUNCHER", getpid());
  set_variable("MASTER_ADDR", seat.master_addr);
  set_variable("MASTER_PORT", seat.master_port);
  set_variable("WORLD_SIZE", seat.world_size);
  set_variable("LOCAL_WORLD_SIZE", ranks);
  set_variable("GROUP_RANK", node);
  Workers workers;
  for (int local_rank = 0; local_rank < ranks; ++local_rank) {
    set_variable("RANK", node * ranks + local_rank);
    set_variable("LOCAL_RANK", local_rank);
    set_variable("BRAID_STORE_FD", listener ? std::to_string(listener->descriptor()) : "");
    workers.start(node * ranks + local_rank, arguments, listener ? listener->descriptor() : -1);
    listener.reset();
  }
  return workers.wait();
}

}  // namespace braid
