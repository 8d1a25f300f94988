#pragma once

#include <string>
#include <string_view>
#include <vector>

// The `configs` at the head of a data set's README.md, which tell datasets.load_dataset its subsets and splits.
namespace braid::data {

struct DeclaredSplit {
  std::string name;
  std::vector<std::string> patterns;  // globs, relative to the subset's folder
};

struct DatasetConfig {
  std::string name;
  bool is_default = false;
  std::string folder{};                 // its data_dir
  std::vector<DeclaredSplit> splits{};  // if empty, the splits are inferred from the file names
};

// Returns the configs that the README declares, if any. `name` is the README's name in error messages.
std::vector<DatasetConfig> configs_in_card(std::string_view readme, const std::string& name);

// Returns the config named `wanted`, or the default if `wanted` is empty. Otherwise throws an InputError that names
// `source` and lists all configs.
const DatasetConfig& pick_config(const std::vector<DatasetConfig>& configs, const std::string& wanted,
                                 const std::string& source);

}  // namespace braid::data
