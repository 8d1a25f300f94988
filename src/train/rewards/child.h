#pragma once

#include <array>

#include <sys/types.h>

#include "train/rewards/reward.h"

namespace braid::train {

// Returns the Python that runs rewards, trackers and uploads.
std::string python_program();

// A subprocess that answers each request line with one line. It has its own process group, so that Ctrl-C does not kill
// it before the run has saved, and so that everything it has started ends with the rank.
class Subprocess {
 public:
  // Runs a shell script with those arguments, from $0 on.
  Subprocess(const std::string& script, const std::vector<std::string>& arguments);
  // Runs Python source with those arguments. It reads requests from descriptor 3, and writes replies to 4, so that
  // nothing that it prints can reach them.
  static Subprocess of_python(std::string_view source, const std::vector<std::string>& arguments);
  Subprocess(const Subprocess&) = delete;
  ~Subprocess();

  // Sends the request and returns the reply. With an empty request, it only reads. Throws RewardFailed if the program
  // exits, times out or writes without being asked.
  std::string ask(std::string_view request, double timeout_seconds, const StepInfo& step_info);

  // These two are for a program that answers in its own time. take_lines sends what post has queued, and returns the
  // whole lines that have come. It waits that long if there is none, and throws RewardFailed if the program has ended.
  void post(std::string_view request) { posted_ += request; }
  std::vector<std::string> take_lines(int wait_milliseconds);

 private:
  bool exchange(std::string_view& unsent, int wait_milliseconds);
  std::optional<std::string> exit_description(int wait_milliseconds) const;

  pid_t pid_ = 0;
  int stdin_fd_ = -1;
  int stdout_fd_ = -1;
  int lifeline_ = -1;
  std::string posted_;
  std::string output_buffer_;
  bool closed_ = false;
};

}  // namespace braid::train
