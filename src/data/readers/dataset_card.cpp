#include "data/readers/dataset_card.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "data/readers/names.h"
#include "data/readers/text_input.h"

namespace braid::data {
namespace {

// Returns the YAML between two lines of ---. Blank lines replace what comes before, so that line numbers stay right.
std::string front_matter(std::string_view readme) {
  if (readme.starts_with(kByteOrderMark)) readme.remove_prefix(kByteOrderMark.size());
  std::string yaml;
  bool opened = false;
  for (const auto range : std::views::split(readme, '\n')) {
    const std::string_view line(range.begin(), range.end());
    const bool is_fence = line.starts_with("---") && trim(line) == "---";
    if (opened && is_fence) return yaml;
    if (!opened && !is_fence && !trim(line).empty()) break;
    if (opened) yaml += line;
    yaml += '\n';
    opened = opened || is_fence;
  }
  return "";
}

std::vector<std::string> patterns_in(const YAML::Node& node) {
  return node.IsScalar() ? std::vector{node.as<std::string>()} : node.as<std::vector<std::string>>();
}

YAML::Node required(const YAML::Node& section, const char* key) {
  if (!section.IsMap() || !section[key]) throw YAML::Exception(section.Mark(), fmt::format("{} is missing", key));
  return section[key];
}

std::vector<DeclaredSplit> splits_in(const YAML::Node& files) {
  std::vector<DeclaredSplit> splits;
  if (files.IsMap()) {
    for (const auto& split : files) splits.push_back({split.first.as<std::string>(), patterns_in(split.second)});
  } else if (files.IsSequence() && files.size() > 0 && files[0].IsMap()) {
    for (const auto& split : files)
      splits.push_back({required(split, "split").as<std::string>(), patterns_in(required(split, "path"))});
  } else if (!files.IsNull()) {
    splits.push_back({"train", patterns_in(files)});
  }
  return splits;
}

DatasetConfig config_in(const YAML::Node& section) {
  DatasetConfig config{.name = required(section, "config_name").as<std::string>()};
  config.is_default = config.name == "default" || (section["default"] && section["default"].as<bool>());
  if (section["data_dir"] && !section["data_dir"].IsNull()) config.folder = section["data_dir"].as<std::string>();
  if (section["data_files"]) config.splits = splits_in(section["data_files"]);
  return config;
}

}  // namespace

std::vector<DatasetConfig> configs_in_card(std::string_view readme, const std::string& name) {
  const std::string yaml = front_matter(readme);
  std::vector<DatasetConfig> configs;
  // The front matter of a README without configs need not be valid YAML.
  if (yaml.find("configs") == std::string::npos) return configs;
  try {
    const YAML::Node card = YAML::Load(yaml);
    if (!card.IsMap() || !card["configs"] || card["configs"].IsNull()) return configs;
    if (!card["configs"].IsSequence()) throw YAML::Exception(card["configs"].Mark(), "they must be a list");
    for (const auto& section : card["configs"]) configs.push_back(config_in(section));
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: its configs cannot be read: {}", name, std::max(error.mark.line, 0) + 1, error.msg);
  }
  if (configs.size() == 1) configs[0].is_default = true;
  return configs;
}

const DatasetConfig& pick_config(const std::vector<DatasetConfig>& configs, const std::string& wanted,
                                 const std::string& source) {
  const auto is_meant = [&](const DatasetConfig& config) {
    return wanted.empty() ? config.is_default : config.name == wanted;
  };
  if (std::ranges::count_if(configs, is_meant) == 1) return *std::ranges::find_if(configs, is_meant);
  std::vector<std::string> names(configs.size());
  std::ranges::transform(configs, names.begin(), &DatasetConfig::name);
  throw InputError("{}: {}. Choose one of these with --dataset-config: {}", source,
                   wanted.empty() ? "has several subsets, and no one default" : "has no subset " + wanted,
                   fmt::join(names, ", "));
}

}  // namespace braid::data
