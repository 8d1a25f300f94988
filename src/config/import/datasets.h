#pragma once

#include "config/import/rules.h"

namespace braid::config::keys {

constexpr std::string_view kReadOtherwise = "Braid does not read it so; see its manual's page on data";

// The arguments of the datasets library's load_dataset.
struct DatasetName {
  std::string path;
  std::string subset{};
  std::string split = "train";
  std::string revision{};
  std::vector<std::string> files{};
};

// Converts a dataset's name to sources in the syntax of the `data` option. Errors are reported against `key`.
std::vector<std::string> sources_of(const Key& key, const DatasetName& name);

// Reads a list of sections with load_dataset's arguments into `option`. `more` has the other keys that such a section
// may have.
void read_datasets(const Key& key, std::string_view option, const KeyTable& more);

// The action for a key that says what a dataset calls a role, or a message's `role` or `content`. It accepts the names
// that Braid reads as `meaning`.
Action names_for(std::string_view meaning);

// The action for a key that names the dataset column holding Braid's field `field`.
Action column_for(std::string field);

}  // namespace braid::config::keys
