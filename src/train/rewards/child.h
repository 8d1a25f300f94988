#pragma once

#include <array>

#include <sys/types.h>

#include "train/rewards/reward.h"

namespace braid::train {

// A program that answers each line with a line. It has a process group of its own, so that Ctrl-C does not end it
// before the run has saved, and so that all it has started ends with the rank.
class Child {
 public:
  // Runs a shell script with those arguments, from $0 on.
  Child(const std::string& script, const std::vector<std::string>& arguments);
  Child(const Child&) = delete;
  ~Child();

  // With an empty request, it only listens. A RewardFailed if the program ends, hangs or speaks out of turn.
  std::string ask(std::string_view request, double timeout_seconds, const StepInfo& step_info);

 private:
  bool exchange(std::string_view& unsent, int wait_milliseconds);
  std::optional<std::string> ending(int wait_milliseconds) const;

  pid_t pid_ = 0;
  int to_ = -1;
  int from_ = -1;
  int lifeline_ = -1;
  std::string heard_;
  bool closed_ = false;
};

}  // namespace braid::train
