#pragma once

#include "config/import/rules.h"

namespace braid::config::keys {

// The arguments of the datasets library's load_dataset.
struct DatasetName {
  std::string path;
  std::string subset{};
  std::string split = "train";
  std::string revision{};
  std::vector<std::string> files{};
};

// As `data` takes them. `key` is the one to blame.
std::vector<std::string> sources_of(const Key& key, const DatasetName& name);

// A list of sections with those arguments, which `option` gets. `more` has the other keys that such a section may have.
void read_datasets(const Key& key, std::string_view option, const KeyTable& more);

// The key names the column that holds what Braid calls `own`.
Action column_for(std::string own);

}  // namespace braid::config::keys
