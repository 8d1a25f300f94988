#pragma once

#include <string>
#include <string_view>
#include <vector>

// The `configs` at the head of a data set's README.md, which tell datasets.load_dataset its subsets and splits.
namespace braid::data {

struct DeclaredSplit {
  std::string name;
  std::vector<std::string> patterns;  // globs, from the subset's folder
};

struct DatasetConfig {
  std::string name;
  bool is_default = false;
  std::string folder{};                 // its data_dir
  std::vector<DeclaredSplit> splits{};  // if there are none, the files' names tell
};

// Empty if the README declares none. Errors call it `name`.
std::vector<DatasetConfig> configs_in_card(std::string_view readme, const std::string& name);

// The one called `wanted`, or if that is empty, the default. An InputError names `source`, and lists them all.
const DatasetConfig& pick_config(const std::vector<DatasetConfig>& configs, const std::string& wanted,
                                 const std::string& source);

}  // namespace braid::data
