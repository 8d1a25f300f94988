#include "train/rewards/toolbox.h"

#include <chrono>
#include <set>

#include "config/words.h"
#include "train/rewards/programs.h"
#include "train/rewards/rewards.h"

namespace braid::train {
namespace {

constexpr const char* kToolHostScript =
#include "tool_host_script.inc"
    ;
// The tool host imports the reward host, and the package that has them may not be installed.
constexpr const char* kStartToolHost = R"(import sys, types
module = sys.modules["braid._reward_host"] = types.ModuleType("braid._reward_host")
exec(sys.argv.pop(), vars(module))
exec(sys.argv.pop()))";
constexpr double kSecondsToLoadTools = 300;

ToolConfig checked(ToolConfig config) {
  const auto check = [](std::string_view option, const std::string& given, std::string_view form) {
    if (given.starts_with("python:")) {
      if (!file_of_python_callables().empty()) return;
      throw InputError("{} {} is in a Python program, so run it from there", option, given);
    }
    const size_t suffix = given.rfind(".py:");
    if (suffix == std::string::npos) throw InputError("{} must be {}, not '{}'", option, form, given);
    const std::string file = config::with_home(given.substr(0, suffix + 3));
    if (!std::filesystem::is_regular_file(file)) throw InputError("{} {}: there is no file {}", option, given, file);
  };
  for (const std::string& tool : config.tools) check("tools", tool, "FILE.py:FUNCTION");
  if (!config.environment_factory.empty()) check("environment_factory", config.environment_factory, "FILE.py:CLASS");
  return config;
}

}  // namespace

Toolbox::Toolbox(ToolConfig config)
    : config_(checked(std::move(config))),
      child_(Subprocess::of_python(kStartToolHost, {kToolHostScript, std::string(reward_host_script())})) {
  Json opened;
  try {
    opened = ask({{"call", "open"},
                  {"tools", config_.tools},
                  {"environment", config_.environment_factory},
                  {"timeout", config_.tool_timeout}},
                 kSecondsToLoadTools, {});
  } catch (const RewardFailed& error) {
    throw InputError("{} did not load the tools: {}. BRAID_PYTHON names another Python", python_program(),
                     error.what());
  }
  if (opened.contains("error")) throw InputError("the tools cannot be loaded: {}", opened["error"].get<std::string>());
  if (!opened["schemas"].empty()) schemas_ = opened["schemas"];
  if (opened["reward_name"].is_string()) reward_name_ = opened["reward_name"];
  std::set<std::string> names;
  for (const Json& schema : schemas_) {
    const std::string name = schema["function"]["name"];
    if (!names.insert(name).second) throw InputError("two tools are called {}", name);
  }
}

int64_t Toolbox::post(Json request) {
  ++requests_;
  request["id"] = requests_;
  child_.post(to_line(request) + "\n");
  return requests_;
}

std::map<int64_t, Json> Toolbox::take_replies(int wait_milliseconds) {
  std::map<int64_t, Json> replies;
  for (const std::string& line : child_.take_lines(wait_milliseconds)) {
    Json reply = Json::parse(line);
    const int64_t id = reply.at("id");
    replies[id] = std::move(reply);
  }
  return replies;
}

Json Toolbox::ask(Json request, double timeout_seconds, const StepInfo& step_info) {
  constexpr int kWaitMilliseconds = 100;
  const int64_t id = post(std::move(request));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  while (!step_info.should_stop()) {
    if (auto reply = take_replies(kWaitMilliseconds).extract(id)) return std::move(reply.mapped());
    if (std::chrono::steady_clock::now() > deadline)
      throw RewardFailed("it gave no answer in {:g} s (reward_timeout)", timeout_seconds);
  }
  throw Interrupted();
}

}  // namespace braid::train
