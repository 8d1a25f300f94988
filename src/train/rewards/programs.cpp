#include "train/rewards/programs.h"

#include <charconv>
#include <cmath>
#include <limits>

#include <fmt/ranges.h>

#include "data/formats/field.h"
#include "train/rewards/child.h"

namespace braid::train {

namespace {

constexpr const char* kHostScript =
#include "host_script.inc"
    ;
// The reward's imports may be slow.
constexpr double kSecondsToLoad = 300;
constexpr size_t kMaxRowsNamed = 32;

// A reward must be within fp32's range, so that the variance of rewards is finite.
std::optional<double> checked_value(const Json& value, const Completion& completion) {
  if (value.is_null()) return std::nullopt;
  if (value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max())
    return value.get<double>();
  throw RewardFailed("{}: it answered {}, and must answer a finite number, or null or None for no reward",
                     completion.origin, excerpt(value));
}

std::vector<std::span<const Completion>> group_by_row(std::span<const Completion> completions) {
  std::vector<std::span<const Completion>> groups;
  while (!completions.empty()) {
    const auto is_same_row = [&](const Completion& completion) { return completion.origin == completions[0].origin; };
    groups.push_back(completions.first(std::ranges::find_if_not(completions, is_same_row) - completions.begin()));
    completions = completions.subspan(groups.back().size());
  }
  return groups;
}

std::string name_rows(std::span<const Completion> completions) {
  std::vector<std::string> origins;
  for (const auto group : group_by_row(completions)) origins.push_back(group[0].origin);
  if (origins.size() == 1) return origins[0];
  const size_t named = std::min(origins.size(), kMaxRowsNamed);
  return fmt::format("the batch of {}{}", fmt::join(std::span(origins).first(named), ", "),
                     named < origins.size() ? fmt::format(" and {} more", origins.size() - named) : "");
}

class PythonReward final : public Reward {
 public:
  // Sends the function's arguments for those completions, and returns its reply.
  using Ask = std::function<Json(Json arguments, std::span<const Completion>, const StepInfo&)>;

  PythonReward(Ask ask, std::set<std::string> columns) : ask_(std::move(ask)), columns_(std::move(columns)) {
    for (const char* name : {"prompt", "completion", "log_extra", "log_metric"}) columns_.erase(name);
  }

  RewardScores grade(std::span<const Completion> completions, const StepInfo& step_info) override {
    Json reply = call(completions, step_info);
    if (reply.contains("error")) throw_for_failing_row(completions, reply["error"], step_info);
    RewardScores grades{.values = {}, .columns = std::move(reply["columns"]), .metrics = std::move(reply["metrics"])};
    for (size_t i = 0; i < completions.size(); ++i)
      grades.values.push_back(checked_value(reply["rewards"][i], completions[i]));
    return grades;
  }

 private:
  Json request_for(std::span<const Completion> completions, const StepInfo& step_info) const {
    Json request = Json::object();
    Json trl_arguments{{"trainer_state",
                        {{"global_step", step_info.step}, {"max_steps", step_info.steps}, {"epoch", step_info.epoch}}}};
    for (const Completion& completion : completions) {
      for (const std::string& column : columns_) request[column].push_back(completion.row.value(column, Json()));
      const Json message{{"role", "assistant"}, {"content", completion.text}};
      trl_arguments["prompts"].push_back(completion.prompt);
      const Json alone = completion.prompt.is_array() ? Json::array({message}) : Json(completion.text);
      trl_arguments["completions"].push_back(completion.messages.is_null() ? alone : completion.messages);
      trl_arguments["completion_ids"].push_back(completion.tokens);
    }
    request.update(trl_arguments);
    return request;
  }

  Json call(std::span<const Completion> completions, const StepInfo& step_info) {
    try {
      Json reply = ask_(request_for(completions, step_info), completions, step_info);
      if (!reply.contains("error") && reply["rewards"].size() != completions.size())
        reply["error"] =
            fmt::format("it returned {} rewards for {} completions", reply["rewards"].size(), completions.size());
      return reply;
    } catch (const RewardFailed& error) {
      throw RewardFailed("{}: {}", name_rows(completions), error.what());
    }
  }

  // An exception does not say which row caused it, so each row is retried alone.
  [[noreturn]] void throw_for_failing_row(std::span<const Completion> completions, const std::string& error,
                                          const StepInfo& step_info) {
    for (const std::span<const Completion> group : group_by_row(completions)) {
      if (group.size() == completions.size()) break;
      const Json reply = call(group, step_info);
      if (reply.contains("error")) throw RewardFailed("{}: {}", group[0].origin, reply["error"].get<std::string>());
    }
    throw RewardFailed("{}: {}", name_rows(completions), error);
  }

  Ask ask_;
  std::set<std::string> columns_;
};

class EnvironmentReward final : public Reward {
 public:
  EnvironmentReward(Toolbox& toolbox, double timeout_seconds) : toolbox_(toolbox), timeout_seconds_(timeout_seconds) {}

  RewardScores grade(std::span<const Completion> completions, const StepInfo& step_info) override {
    RewardScores grades;
    for (const Completion& completion : completions) {
      Json reply;
      try {
        reply = toolbox_.ask({{"call", "get_reward"}, {"episode", completion.episode}}, timeout_seconds_, step_info);
      } catch (const RewardFailed& error) {
        reply["error"] = error.what();
      }
      if (reply.contains("error")) throw RewardFailed("{}: {}", completion.origin, reply["error"].get<std::string>());
      grades.values.push_back(checked_value(reply["reward"], completion));
    }
    return grades;
  }

 private:
  Toolbox& toolbox_;
  double timeout_seconds_;
};

void check_loaded(const std::function<Json()>& load) try {
  if (const Json loaded = load(); loaded.contains("error")) throw InputError("{}", loaded["error"].get<std::string>());
} catch (const RewardFailed& error) {
  throw InputError("{} did not load it: {}. BRAID_PYTHON names another Python", python_program(), error.what());
}

class CommandReward final : public Reward {
 public:
  CommandReward(const std::string& command, double timeout_seconds)
      : child_(command, {}), timeout_seconds_(timeout_seconds) {}

  RewardScores grade(std::span<const Completion> completions, const StepInfo& step_info) override {
    RewardScores grades;
    for (const Completion& completion : completions) {
      const std::string line = answer_to(completion, step_info);
      double number = 0;
      const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
      const bool is_number = error == std::errc() && end == line.data() + line.size() && std::isfinite(number);
      grades.values.push_back(line == "null" ? std::nullopt
                                             : checked_value(is_number ? Json(number) : Json(line), completion));
    }
    return grades;
  }

 private:
  std::string answer_to(const Completion& completion, const StepInfo& step_info) {
    const Json request{{"prompt", completion.prompt}, {"completion", completion.text}, {"row", completion.row}};
    if (step_info.should_stop()) throw Interrupted();
    try {
      return std::string(data::trim(child_.ask(to_line(request) + "\n", timeout_seconds_, step_info)));
    } catch (const RewardFailed& error) {
      throw RewardFailed("{}: {}. It must answer each line with one, and flush that", completion.origin, error.what());
    }
  }

  Subprocess child_;
  double timeout_seconds_;
};

}  // namespace

std::unique_ptr<Reward> python_reward(const std::string& file, const std::string& function,
                                      std::set<std::string> columns, double timeout_seconds) {
  const std::shared_ptr<Subprocess> child(new Subprocess(Subprocess::of_python(kHostScript, {file, function})));
  check_loaded([&] { return Json::parse(child->ask("", std::max(timeout_seconds, kSecondsToLoad), {})); });
  const auto ask = [child, timeout_seconds](const Json& arguments, std::span<const Completion>,
                                            const StepInfo& step_info) {
    return Json::parse(child->ask(to_line(arguments) + "\n", timeout_seconds, step_info));
  };
  return std::make_unique<PythonReward>(ask, std::move(columns));
}

std::unique_ptr<Reward> python_reward(Toolbox& toolbox, const std::string& given, std::set<std::string> columns,
                                      double timeout_seconds) {
  check_loaded([&] { return toolbox.ask({{"call", "load_reward"}, {"reward", given}}, kSecondsToLoad, {}); });
  const auto ask = [&toolbox, given, timeout_seconds](const Json& arguments, std::span<const Completion> completions,
                                                      const StepInfo& step_info) {
    Json request{{"call", "reward"}, {"reward", given}, {"arguments", arguments}};
    for (const Completion& completion : completions) request["episodes"].push_back(completion.episode);
    return toolbox.ask(std::move(request), timeout_seconds, step_info);
  };
  return std::make_unique<PythonReward>(ask, std::move(columns));
}

std::unique_ptr<Reward> environment_reward(Toolbox& toolbox, double timeout_seconds) {
  return std::make_unique<EnvironmentReward>(toolbox, timeout_seconds);
}

std::string_view reward_host_script() {
  return kHostScript;
}

std::unique_ptr<Reward> command_reward(const std::string& command, double timeout_seconds) {
  return std::make_unique<CommandReward>(command, timeout_seconds);
}

}  // namespace braid::train
