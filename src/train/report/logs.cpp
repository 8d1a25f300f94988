#include "train/report/logs.h"

#include <fstream>

namespace braid::train {
namespace {

void add_metrics(const Json& object, const std::string& prefix, std::vector<std::pair<std::string, double>>& metrics) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_number() && prefix + name != "step") metrics.emplace_back(prefix + name, value.get<double>());
    if (value.is_object() && std::ranges::count(prefix, '/') < 8) add_metrics(value, prefix + name + "/", metrics);
  }
}

}  // namespace

void for_each_logged(const Path& log, const std::function<void(int64_t step, const Json& line)>& visit) {
  std::ifstream file(log);
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text, nullptr, false);
    if (line.contains("step") && line["step"].is_number_unsigned()) visit(line["step"], line);
  }
}

std::vector<std::pair<std::string, double>> metrics_of(const Json& line) {
  std::vector<std::pair<std::string, double>> metrics;
  add_metrics(line, "", metrics);
  const Json tokens = line.value("tokens", Json());
  const Json seconds = line.value("step_seconds", Json());
  if (tokens.is_number() && seconds.is_number() && seconds > 0)
    metrics.emplace_back("tokens_per_second", tokens.get<double>() / seconds.get<double>());
  return metrics;
}

}  // namespace braid::train
