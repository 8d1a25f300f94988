#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/readers/dataset_card.h"

// Chooses the files that a source refers to in a folder, local or on the hub. All paths are relative to that folder.
namespace braid::data {

using Parts = std::vector<std::string>;

Parts parts_of(const std::string& path);
bool has_wildcard(std::string_view text);

struct FileQuery {
  std::string source;  // for messages
  Parts pattern{};     // a glob or an inner folder, or empty for all
  std::string split{};
  std::function<bool(const std::string&)> is_held_out{};  // whether a file is eval_data when training, or the reverse
};

struct FileChoice {
  Parts chosen;
  Parts passed_over;  // the other files that the query matches, except hidden ones
};

// Both return at least one file, or throw an InputError.
FileChoice choose_by_names(const FileQuery& query, Parts paths);
FileChoice choose_by_config(FileQuery query, const DatasetConfig& config, Parts paths);

}  // namespace braid::data
