#include "train/rewards/programs.h"

#include <charconv>
#include <cmath>
#include <limits>

#include <fmt/ranges.h>

#include "base/environment.h"
#include "data/formats/field.h"
#include "train/rewards/child.h"

namespace braid {

namespace {

constexpr const char* kHostScript =
#include "host_script.inc"
    ;
// Its own pipes move aside, so that nothing which Python reads or prints can reach them.
constexpr const char* kStartPython = R"(exec "$0" -u -c "$@" 3<&0 4>&1 0</dev/null 1>&2)";
// Its imports may take long.
constexpr double kSecondsToLoad = 300;
constexpr size_t kMostRowsNamed = 32;

// Up to fp32's range, so that a variance is finite.
std::optional<double> checked_value(const Json& value, const Attempt& attempt) {
  if (value.is_null()) return std::nullopt;
  if (value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max())
    return value.get<double>();
  throw RewardFailed("{}: it answered {}, and must answer a finite number, or null or None for no reward",
                     attempt.origin, excerpt(value));
}

std::vector<std::span<const Attempt>> by_row(std::span<const Attempt> attempts) {
  std::vector<std::span<const Attempt>> runs;
  while (!attempts.empty()) {
    const auto is_alike = [&](const Attempt& attempt) { return attempt.origin == attempts[0].origin; };
    runs.push_back(attempts.first(std::ranges::find_if_not(attempts, is_alike) - attempts.begin()));
    attempts = attempts.subspan(runs.back().size());
  }
  return runs;
}

std::string name_rows(std::span<const Attempt> attempts) {
  std::vector<std::string> origins;
  for (const auto run : by_row(attempts)) origins.push_back(run[0].origin);
  if (origins.size() == 1) return origins[0];
  const size_t named = std::min(origins.size(), kMostRowsNamed);
  return fmt::format("the batch of {}{}", fmt::join(std::span(origins).first(named), ", "),
                     named < origins.size() ? fmt::format(" and {} more", origins.size() - named) : "");
}

class PythonReward final : public Reward {
 public:
  PythonReward(const std::string& file, const std::string& function, std::set<std::string> columns,
               double timeout_seconds)
      : child_(kStartPython, {python(), kHostScript, file, function}),
        columns_(std::move(columns)),
        timeout_seconds_(timeout_seconds) {
    for (const char* name : {"prompt", "completion", "log_extra", "log_metric"}) columns_.erase(name);
    try {
      const Json loaded = Json::parse(child_.ask("", std::max(timeout_seconds, kSecondsToLoad), {}));
      if (loaded.contains("error")) throw InputError("{}", loaded["error"].get<std::string>());
    } catch (const RewardFailed& error) {
      throw InputError("{} did not load it: {}. BRAID_PYTHON names another Python", python(), error.what());
    }
  }

  Grades grade(std::span<const Attempt> attempts, const Occasion& occasion) override {
    Json reply = call(attempts, occasion);
    if (reply.contains("error")) blame(attempts, reply["error"], occasion);
    Grades grades{{}, std::move(reply["columns"]), std::move(reply["metrics"])};
    for (size_t i = 0; i < attempts.size(); ++i)
      grades.values.push_back(checked_value(reply["rewards"][i], attempts[i]));
    return grades;
  }

 private:
  static std::string python() { return variable("BRAID_PYTHON").empty() ? "python3" : variable("BRAID_PYTHON"); }

  Json request_for(std::span<const Attempt> attempts, const Occasion& occasion) const {
    Json request = Json::object();
    Json own{
        {"trainer_state", {{"global_step", occasion.step}, {"max_steps", occasion.steps}, {"epoch", occasion.epoch}}}};
    for (const Attempt& attempt : attempts) {
      for (const std::string& column : columns_) request[column].push_back(attempt.row.value(column, Json()));
      const Json message{{"role", "assistant"}, {"content", attempt.completion}};
      own["prompts"].push_back(attempt.prompt);
      own["completions"].push_back(attempt.prompt.is_array() ? Json::array({message}) : Json(attempt.completion));
      own["completion_ids"].push_back(attempt.tokens);
    }
    request.update(own);
    return request;
  }

  Json call(std::span<const Attempt> attempts, const Occasion& occasion) {
    try {
      Json reply = Json::parse(child_.ask(to_line(request_for(attempts, occasion)) + "\n", timeout_seconds_, occasion));
      if (!reply.contains("error") && reply["rewards"].size() != attempts.size())
        reply["error"] =
            fmt::format("it returned {} rewards for {} completions", reply["rewards"].size(), attempts.size());
      return reply;
    } catch (const RewardFailed& error) {
      throw RewardFailed("{}: {}", name_rows(attempts), error.what());
    }
  }

  // An exception does not say which row it is about, so each is tried alone.
  [[noreturn]] void blame(std::span<const Attempt> attempts, const std::string& error, const Occasion& occasion) {
    for (const std::span<const Attempt> own : by_row(attempts)) {
      if (own.size() == attempts.size()) break;
      const Json reply = call(own, occasion);
      if (reply.contains("error")) throw RewardFailed("{}: {}", own[0].origin, reply["error"].get<std::string>());
    }
    throw RewardFailed("{}: {}", name_rows(attempts), error);
  }

  Child child_;
  std::set<std::string> columns_;
  double timeout_seconds_;
};

class CommandReward final : public Reward {
 public:
  CommandReward(const std::string& command, double timeout_seconds)
      : child_(command, {}), timeout_seconds_(timeout_seconds) {}

  Grades grade(std::span<const Attempt> attempts, const Occasion& occasion) override {
    Grades grades;
    for (const Attempt& attempt : attempts) {
      const std::string line = answer_to(attempt, occasion);
      double number = 0;
      const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
      const bool is_number = error == std::errc() && end == line.data() + line.size() && std::isfinite(number);
      grades.values.push_back(line == "null" ? std::nullopt
                                             : checked_value(is_number ? Json(number) : Json(line), attempt));
    }
    return grades;
  }

 private:
  std::string answer_to(const Attempt& attempt, const Occasion& occasion) {
    const Json request{{"prompt", attempt.prompt}, {"completion", attempt.completion}, {"row", attempt.row}};
    if (occasion.told_to_stop()) throw Interrupted();
    try {
      return std::string(trim(child_.ask(to_line(request) + "\n", timeout_seconds_, occasion)));
    } catch (const RewardFailed& error) {
      throw RewardFailed("{}: {}. It must answer each line with one, and flush that", attempt.origin, error.what());
    }
  }

  Child child_;
  double timeout_seconds_;
};

}  // namespace

std::unique_ptr<Reward> python_reward(const std::string& file, const std::string& function,
                                      std::set<std::string> columns, double timeout_seconds) {
  return std::make_unique<PythonReward>(file, function, std::move(columns), timeout_seconds);
}

std::unique_ptr<Reward> command_reward(const std::string& command, double timeout_seconds) {
  return std::make_unique<CommandReward>(command, timeout_seconds);
}

}  // namespace braid
