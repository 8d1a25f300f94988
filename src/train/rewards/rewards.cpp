#include "train/rewards/rewards.h"

#include <cmath>
#include <filesystem>

#include "base/environment.h"
#include "base/log.h"
#include "config/words.h"
#include "data/formats/prompts.h"
#include "train/rewards/built_in.h"
#include "train/rewards/programs.h"

namespace braid::train {

namespace {

constexpr double kDefaultTimeoutSeconds = 300;

// One parsed entry of the `reward` option.
struct RewardSpec {
  explicit RewardSpec(const std::string& given) {
    const size_t colon = given.find(':');
    name = data::fold_name(given.substr(0, colon));
    if (colon != std::string::npos) argument = given.substr(colon + 1);
    if (const size_t suffix = given.rfind(".py:"); name != "exec" && name != "regex" && suffix != std::string::npos) {
      file = given.substr(0, suffix + 3);
      name = given.substr(suffix + 4);
    } else if (name == "python" && argument) {
      file = file_of_python_callables();
      if (file.empty()) throw InputError("reward {} is a function in a Python program, so run it from there", given);
      name = *argument;
    }
  }

  bool is_command() const { return file.empty() && name == "exec" && !data::trim(argument.value_or("")).empty(); }

  std::string name;
  std::optional<std::string> argument;
  std::string file;
};

auto with_reward_in_error(const std::string& given, const auto& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError("reward {}: {}", given, error.what());
  }
}

std::set<std::string> columns_of(std::span<const data::Dataset* const> datasets) {
  std::set<std::string> columns;
  for (const data::Dataset* prompts : datasets) {
    for (int64_t row = 0; row < prompts->size(); ++row) {
      const Json fields = prompts->fields(row);
      for (const auto& [name, value] : fields.items()) columns.insert(name);
    }
  }
  return columns;
}

}  // namespace

std::string file_of_python_callables() {
  return variable("BRAID_CALLABLES");
}

void check_rewards(const RewardConfig& config) {
  bool runs_a_program = config.has_environment;
  for (const std::string& given : config.rewards) {
    const RewardSpec reward(given);
    if (reward.file.empty() && !reward.is_command()) {
      with_reward_in_error(given, [&] { return built_in_reward(reward.name, reward.argument); });
    } else {
      runs_a_program = true;
    }
  }
  if (config.timeout_seconds && !runs_a_program)
    throw InputError("reward_timeout has no effect without a reward of your own");
}

Rewards::Rewards(const RewardConfig& config, std::span<const data::Dataset* const> prompts, Toolbox* toolbox) {
  const double timeout = config.timeout_seconds.value_or(kDefaultTimeoutSeconds);

  std::map<std::string, int> name_counts;
  for (const std::string& given : config.rewards) {
    const RewardSpec spec(given);
    std::unique_ptr<Reward> reward = with_reward_in_error(given, [&] {
      if (spec.is_command()) return command_reward(*spec.argument, timeout);
      if (spec.file.empty()) return built_in_reward(spec.name, spec.argument);
      const std::string file = config::with_home(spec.file);
      if (!std::filesystem::is_regular_file(file)) throw InputError("there is no file {}", file);
      if (toolbox != nullptr) return python_reward(*toolbox, given, columns_of(prompts), timeout);
      return python_reward(file, spec.name, columns_of(prompts), timeout);
    });
    if (spec.is_command() || !spec.file.empty()) timeout_seconds_ = timeout;
    const int count = ++name_counts[spec.name];
    entries_.push_back({.given = given,
                        .name = count > 1 ? fmt::format("{} {}", spec.name, count) : spec.name,
                        .weight = config.weights[entries_.size()],
                        .reward = std::move(reward)});
  }
  if (toolbox != nullptr) {
    // An episode with no limit on its turns is allowed this many that hang.
    constexpr int64_t kHungTurns = 16;
    const ToolConfig& tools = toolbox->config();
    timeout_seconds_ = timeout + tools.tool_timeout * tools.max_tool_calling_iterations.value_or(kHungTurns);
    if (const auto& name = toolbox->reward_name())
      entries_.push_back({.given = *name + ".get_reward",
                          .name = *name,
                          .weight = 1,
                          .reward = environment_reward(*toolbox, timeout)});
    if (entries_.empty())
      throw InputError("{} has no method get_reward, so the run needs a reward", tools.environment_factory);
  }
  for (const data::Dataset* dataset : prompts) check_references(*dataset);
}

void Rewards::check_references(const data::Dataset& prompts) const {
  for (const Entry& entry : entries_) {
    if (entry.reward->applies_to("")) continue;
    std::vector<int64_t> left_out;
    for (int64_t row = 0; row < prompts.size(); ++row) {
      if (!entry.reward->applies_to(data::recognise_prompt(prompts.fields(row)).reference)) left_out.push_back(row);
    }
    if (left_out.empty()) continue;
    const std::string cause = fmt::format("{}: the row has no answer that the reward {} can compare with",
                                          prompts.origin(left_out[0]), entry.given);
    if (std::ssize(left_out) == prompts.size())
      throw InputError("{}, and nor has any other. It belongs in a field called answer", cause);
    log::warn("{}. It is left out for {} of {} rows", cause, left_out.size(), prompts.size());
  }
}

Json Rewards::grade(std::span<const Completion> completions, const StepInfo& step_info) {
  std::vector<Json> records(completions.size(), Json{{"reward", nullptr}});
  Json metrics = Json::object();
  for (const Entry& entry : std::span(entries_).first(completions.empty() ? 0 : entries_.size())) {
    RewardScores grades;
    try {
      grades = entry.reward->grade(completions, step_info);
    } catch (const RewardFailed& error) {
      throw RewardFailed("the reward {} failed on {}", entry.given, error.what());
    }
    for (size_t i = 0; i < completions.size(); ++i) {
      Json& record = records[i];
      const std::optional<double> value = grades.values[i];
      record["rewards"][entry.name] = value ? Json(*value) : Json();
      if (value)
        record["reward"] = (record["reward"].is_null() ? 0 : record["reward"].get<double>()) + entry.weight * *value;
      for (const auto& [column, values] : grades.columns.items()) record["logged"][column] = values[i];
    }
    for (const auto& [name, values] : grades.metrics.items())
      std::ranges::copy(values, std::back_inserter(metrics[name]));
  }
  return {{"verdicts", std::move(records)}, {"metrics", std::move(metrics)}};
}

}  // namespace braid::train
