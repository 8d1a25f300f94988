#include "train/rewards/child.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/log.h"

namespace braid::train {

namespace {

constexpr int kPauseMilliseconds = 100;
constexpr int kExitWaitMilliseconds = 1000;
constexpr size_t kMaxReplyBytes = 64 << 20;
constexpr int kLifeline = 3;
// This wrapper kills the process group when the rank dies, even by SIGKILL: only the rank holds the write end of the
// lifeline pipe, so the read returns then.
constexpr const char* kGuardScript =
    R"(( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec /bin/sh -c "$@" 3<&-)";

std::array<int, 2> new_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
  return ends;
}

// Runs in the child between fork and exec, so it must not take any lock.
[[noreturn]] void exec_child(char* const* argv, int input, int output, int lifeline) {
  setpgid(0, 0);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(lifeline, kLifeline);
  // An inherited socket that stayed open would hide this rank's death from the other ranks.
  syscall(SYS_close_range, kLifeline + 1, ~0U, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  execv(argv[0], argv);
  _exit(127);
}

}  // namespace

std::string python_program() {
  return variable("BRAID_PYTHON").empty() ? "python3" : variable("BRAID_PYTHON");
}

Subprocess Subprocess::of_python(std::string_view source, const std::vector<std::string>& arguments) {
  std::vector<std::string> words{python_program(), std::string(source)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return {R"(exec "$0" -u -c "$@" 3<&0 4>&1 0</dev/null 1>&2)", words};
}

Subprocess::Subprocess(const std::string& script, const std::vector<std::string>& arguments) {
  std::vector<const char*> argv{"/bin/sh", "-c", kGuardScript, "sh", script.c_str()};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  const auto [input, to] = new_pipe();
  const auto [from, output] = new_pipe();
  const auto [watched, lifeline] = new_pipe();
  pid_ = fork();
  if (pid_ < 0) throw RunError("cannot start a reward: {}", std::strerror(errno));
  if (pid_ == 0) exec_child(const_cast<char* const*>(argv.data()), input, output, watched);
  setpgid(pid_, pid_);
  for (const int end : {input, output, watched}) close(end);
  stdin_fd_ = to;
  fcntl(stdin_fd_, F_SETFL, O_NONBLOCK);
  stdout_fd_ = from;
  lifeline_ = lifeline;
}

Subprocess::~Subprocess() {
  close(stdin_fd_);
  exit_description(kExitWaitMilliseconds);
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(stdout_fd_);
  close(lifeline_);
}

std::string Subprocess::ask(std::string_view request, double timeout_seconds, const StepInfo& step_info) {
  if (!request.empty()) {
    std::string_view nothing;
    exchange(nothing, 0);
    if (!output_buffer_.empty())
      throw RewardFailed("it wrote {} unasked; other output belongs on standard error",
                         excerpt(first_line(output_buffer_)));
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  for (size_t searched = 0; !request.empty() || output_buffer_.find('\n', searched) == std::string::npos;) {
    if (request.empty()) searched = output_buffer_.size();
    const bool received = exchange(request, kPauseMilliseconds);
    if (output_buffer_.size() > kMaxReplyBytes)
      throw RewardFailed("its answer is longer than {}", log::bytes(kMaxReplyBytes));
    if (received && output_buffer_.ends_with('\n')) continue;
    const std::optional<std::string> ended =
        received ? std::nullopt : exit_description(closed_ ? kExitWaitMilliseconds : 0);
    // A job scheduler's stop signal may have killed the program too, so this is checked first.
    if (step_info.should_stop()) throw Interrupted();
    if (ended) throw RewardFailed("it {} before it answered", *ended);
    if (closed_) throw RewardFailed("it closed its output before it answered");
    if (std::chrono::steady_clock::now() > deadline)
      throw RewardFailed("it gave no answer in {:g} s (reward_timeout)", timeout_seconds);
  }
  std::string line = first_line(output_buffer_);
  output_buffer_.erase(0, line.size() + 1);
  return line;
}

std::vector<std::string> Subprocess::take_lines(int wait_milliseconds) {
  std::string_view unsent = posted_;
  for (int wait = wait_milliseconds; output_buffer_.size() <= kMaxReplyBytes; wait = 0) {
    const size_t unsent_before = unsent.size();
    if (!exchange(unsent, wait) && unsent.size() == unsent_before) break;
  }
  posted_.erase(0, posted_.size() - unsent.size());
  std::vector<std::string> lines;
  size_t begin = 0;
  for (size_t end = 0; (end = output_buffer_.find('\n', begin)) != std::string::npos; begin = end + 1)
    lines.push_back(output_buffer_.substr(begin, end - begin));
  output_buffer_.erase(0, begin);
  if (!lines.empty()) return lines;
  if (output_buffer_.size() > kMaxReplyBytes)
    throw RewardFailed("its answer is longer than {}", log::bytes(kMaxReplyBytes));
  if (const auto ended = exit_description(closed_ ? kExitWaitMilliseconds : 0))
    throw RewardFailed("it {} before it answered", *ended);
  if (closed_) throw RewardFailed("it closed its output before it answered");
  return lines;
}

// Writes and reads in one poll, or each side could block on the other. Returns false if nothing was read.
bool Subprocess::exchange(std::string_view& unsent, int wait_milliseconds) {
  std::array<pollfd, 2> ends{{{stdout_fd_, POLLIN}, {unsent.empty() ? -1 : stdin_fd_, POLLOUT}}};
  if (poll(ends.data(), ends.size(), wait_milliseconds) <= 0) return false;
  if (ends[1].revents != 0) {
    const ssize_t sent = write(stdin_fd_, unsent.data(), unsent.size());
    // If the program has closed its input, the rest is dropped, and its exit or timeout will be reported instead.
    if (sent < 0 && errno == EPIPE) unsent.remove_prefix(unsent.size());
    if (sent > 0) unsent.remove_prefix(sent);
  }
  if (ends[0].revents == 0) return false;
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(stdout_fd_, bytes.data(), bytes.size());
  closed_ = count == 0;
  output_buffer_.append(bytes.data(), std::max<ssize_t>(count, 0));
  return count > 0;
}

// Describes how the program ended, or returns nullopt if it is still running. It is not reaped, so its process group id
// cannot be reused.
std::optional<std::string> Subprocess::exit_description(int wait_milliseconds) const {
  for (siginfo_t info{};; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
    // A shell reports death by a signal as exit status 128 plus the signal's number.
    const int signal = info.si_code == CLD_EXITED ? info.si_status - 128 : info.si_status;
    if (signal > 0 && signal < SIGRTMIN) return fmt::format("was ended by signal {} ({})", signal, strsignal(signal));
    if (info.si_pid != 0) return fmt::format("ended with status {}", info.si_status);
    if (wait_milliseconds == 0) return std::nullopt;
    --wait_milliseconds;
  }
}

}  // namespace braid::train
