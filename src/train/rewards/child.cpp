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

#include "base/log.h"

namespace braid::train {

namespace {

constexpr int kPauseMilliseconds = 100;
constexpr int kMillisecondsToEnd = 1000;
constexpr size_t kLongestAnswer = 64 << 20;
constexpr int kLifeline = 3;
// Only this rank can write to the lifeline, so the read ends when the rank does, even by SIGKILL.
constexpr const char* kUnderGuard =
    R"(( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec /bin/sh -c "$@" 3<&-)";

std::array<int, 2> new_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
  return ends;
}

// After a fork, so it takes no lock.
[[noreturn]] void become(char* const* words, int input, int output, int lifeline) {
  setpgid(0, 0);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(lifeline, kLifeline);
  // A socket that it kept open would hide this rank's death from the others.
  syscall(SYS_close_range, kLifeline + 1, ~0U, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  execv(words[0], words);
  _exit(127);
}

}  // namespace

Child::Child(const std::string& script, const std::vector<std::string>& arguments) {
  std::vector<const char*> words{"/bin/sh", "-c", kUnderGuard, "sh", script.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  const auto [input, to] = new_pipe();
  const auto [from, output] = new_pipe();
  const auto [watched, lifeline] = new_pipe();
  pid_ = fork();
  if (pid_ < 0) throw RunError("cannot start a reward: {}", std::strerror(errno));
  if (pid_ == 0) become(const_cast<char* const*>(words.data()), input, output, watched);
  setpgid(pid_, pid_);
  for (const int end : {input, output, watched}) close(end);
  fcntl(to_ = to, F_SETFL, O_NONBLOCK);
  from_ = from;
  lifeline_ = lifeline;
}

Child::~Child() {
  close(to_);
  ending(kMillisecondsToEnd);
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(from_);
  close(lifeline_);
}

std::string Child::ask(std::string_view request, double timeout_seconds, const StepInfo& step_info) {
  if (!request.empty()) {
    std::string_view nothing;
    exchange(nothing, 0);
    if (!heard_.empty())
      throw RewardFailed("it wrote {} unasked; other output belongs on standard error", excerpt(first_line(heard_)));
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  for (size_t searched = 0;
       !request.empty() || heard_.find('\n', std::exchange(searched, heard_.size())) == std::string::npos;) {
    const bool moved = exchange(request, kPauseMilliseconds);
    if (heard_.size() > kLongestAnswer) throw RewardFailed("its answer is longer than {}", log::bytes(kLongestAnswer));
    if (moved && heard_.ends_with('\n')) continue;
    const std::optional<std::string> ended = moved ? std::nullopt : ending(closed_ ? kMillisecondsToEnd : 0);
    // A scheduler's signal may have ended the program too.
    if (step_info.told_to_stop()) throw Interrupted();
    if (ended) throw RewardFailed("it {} before it answered", *ended);
    if (closed_) throw RewardFailed("it closed its output before it answered");
    if (std::chrono::steady_clock::now() > deadline)
      throw RewardFailed("it gave no answer in {:g} s (reward_timeout)", timeout_seconds);
  }
  std::string line = first_line(heard_);
  heard_.erase(0, line.size() + 1);
  return line;
}

// Writes and reads at once, or each side could wait for the other. False if nothing came.
bool Child::exchange(std::string_view& unsent, int wait_milliseconds) {
  std::array<pollfd, 2> ends{{{from_, POLLIN}, {unsent.empty() ? -1 : to_, POLLOUT}}};
  if (poll(ends.data(), ends.size(), wait_milliseconds) <= 0) return false;
  if (ends[1].revents != 0) {
    const ssize_t sent = write(to_, unsent.data(), unsent.size());
    // If it has stopped reading, what becomes of it will say why.
    unsent.remove_prefix(sent >= 0 ? sent : errno == EPIPE ? unsent.size() : 0);
  }
  if (ends[0].revents == 0) return false;
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(from_, bytes.data(), bytes.size());
  closed_ = count == 0;
  heard_.append(bytes.data(), std::max<ssize_t>(count, 0));
  return count > 0;
}

// It is not reaped, so its group's number stays its own.
std::optional<std::string> Child::ending(int wait_milliseconds) const {
  for (siginfo_t how{};; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    waitid(P_PID, pid_, &how, WEXITED | WNOHANG | WNOWAIT);
    // A shell passes a signal on as 128 more than its number.
    const int signal = how.si_code == CLD_EXITED ? how.si_status - 128 : how.si_status;
    if (signal > 0 && signal < SIGRTMIN) return fmt::format("was ended by signal {} ({})", signal, strsignal(signal));
    if (how.si_pid != 0) return fmt::format("ended with status {}", how.si_status);
    if (wait_milliseconds-- == 0) return std::nullopt;
  }
}

}  // namespace braid::train
