#include "cli/sweep_grid.h"

#include <cstring>
#include <set>

#include <fmt/ranges.h>

#include "base/hash.h"
#include "base/json.h"

namespace braid::cli {
namespace {

constexpr size_t kMaxSweepRuns = 1000;
constexpr size_t kMaxRunNameLength = 120;

// Splits at the commas outside brackets, so that a value may be a JSON object.
std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  for (const char character : text) {
    if (character == '{' || character == '[') ++depth;
    if (character == '}' || character == ']') --depth;
    if (character == ',' && depth <= 0) {
      values.emplace_back();
    } else {
      values.back() += character;
    }
  }
  return values;
}

void check_can_sweep(const config::Option& option, const config::Settings& settings) {
  const auto is_in = [&](std::string_view area) {
    return std::ranges::count(config::area_named(area).options, option.name, &config::Option::name) > 0;
  };
  const std::set<std::string_view> shared{"output_dir", "task", "max_runtime", "print_launch", "nnodes"};
  if (shared.contains(option.name) || is_in("Sharing"))
    throw InputError("over: {} must be the same in all of a sweep's runs", option.name);
  if (const auto source = settings.sources().find(option.name);
      source != settings.sources().end() && source->second.starts_with("--"))
    throw InputError("over: {} is also set by {}; give one", option.name, source->second);
}

void check_values(const config::Option& option, const std::vector<std::string>& values) {
  std::set<std::string> seen;
  for (const std::string& value : values) {
    config::Options parsed;
    config::set_option(parsed, option, {value}, "over");
    if (!seen.insert(to_line(config::option_value(parsed, option))).second)
      throw InputError("over: {} has the value {} twice", option.name, value);
  }
}

// A name that had to be changed ends in a hash, so that other values never give the same one.
std::string folder_name_of(const std::map<std::string, std::string>& values) {
  std::vector<std::string> parts;
  for (const auto& [option, value] : values) {
    const std::string last_part = (Path(value) / "").parent_path().filename();
    parts.push_back(fmt::format("{}={}", option, last_part));
  }
  std::string name = fmt::to_string(fmt::join(parts, ",")).substr(0, kMaxRunNameLength);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && std::strchr("=,._+-", c) == nullptr; }, '_');
  std::string exact;
  for (const auto& [option, value] : values) exact += fmt::format("{}{}={}", exact.empty() ? "" : ",", option, value);
  return name == exact ? name : fmt::format("{}-{}", name, Hash().add(exact).hex().substr(0, 8));
}

}  // namespace

std::vector<GridPoint> sweep_grid(const config::Settings& settings) {
  std::vector<GridPoint> grid(1);
  for (const std::string& list : settings.options().over) {
    const size_t equals = list.find('=');
    if (equals == std::string::npos) throw InputError("over must be OPTION=VALUE,VALUE, not '{}'", list);
    const config::Option& option = config::find_option(list.substr(0, equals), config::kTrain, "over " + list);
    const std::string name(option.name);
    if (grid[0].values.contains(name)) throw InputError("over names {} twice; give its values in one list", name);
    check_can_sweep(option, settings);
    const std::vector<std::string> values = split_values(list.substr(equals + 1));
    check_values(option, values);
    if (grid.size() * values.size() > kMaxSweepRuns) throw InputError("over makes more than {} runs", kMaxSweepRuns);
    std::vector<GridPoint> larger;
    for (const GridPoint& point : grid) {
      for (const std::string& value : values) larger.emplace_back(point).values[name] = value;
    }
    grid = std::move(larger);
  }
  for (GridPoint& point : grid) point.name = folder_name_of(point.values);
  return grid;
}

}  // namespace braid::cli
