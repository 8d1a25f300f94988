#pragma once

#include <map>

#include "train/rewards/child.h"

namespace braid::train {

// The options of the same names.
struct ToolConfig {
  std::vector<std::string> tools{};
  std::string environment_factory{};
  std::optional<int64_t> max_tool_calling_iterations{};
  double tool_timeout = 60;
};

// The user's tools and environments, in a Python process that works on many requests at once. The calls and their
// fields are the methods of ToolHost, in python/braid/_tool_host.py.
class Toolbox {
 public:
  // Throws an InputError if a tool or the environment cannot be loaded, or has no schema.
  explicit Toolbox(ToolConfig config);

  const ToolConfig& config() const { return config_; }
  // The tools as the chat template takes them, or null if an environment has none.
  const Json& schemas() const { return schemas_; }
  bool has_environment() const { return !config_.environment_factory.empty(); }
  // The environment's class name, if it has get_reward.
  const std::optional<std::string>& reward_name() const { return reward_name_; }

  // Sends a request without waiting, and returns its id.
  int64_t post(Json request);
  // Returns the replies that have come, by id, and waits that long if there is none yet. A reply has an `error` if the
  // user's code failed. Throws RewardFailed if the process has ended.
  std::map<int64_t, Json> take_replies(int wait_milliseconds);
  // Sends a request and waits for its reply. Replies to earlier requests are dropped.
  Json ask(Json request, double timeout_seconds, const StepInfo& step_info);

 private:
  ToolConfig config_;
  Subprocess child_;
  int64_t requests_ = 0;
  Json schemas_;
  std::optional<std::string> reward_name_;
};

}  // namespace braid::train
