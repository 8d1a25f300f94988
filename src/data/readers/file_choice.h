#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/readers/dataset_card.h"

// Which of the files under a folder, here or on the hub, a source stands for. All paths start from that folder.
namespace braid::data {

using Parts = std::vector<std::string>;

Parts parts_of(const std::string& path);
bool has_wildcard(std::string_view text);

struct FileQuery {
  std::string source;  // for messages
  Parts pattern{};     // a glob or an inner folder, or empty for all
  std::string split{};
  std::function<bool(const std::string&)> is_held_out{};  // those that the other side of the run reads
};

struct FileChoice {
  Parts chosen;
  Parts passed_over;  // the others that the query reaches, but for hidden ones
};

// Both give at least one file, or an InputError.
FileChoice choose_by_names(const FileQuery& query, Parts paths);
FileChoice choose_by_config(FileQuery query, const DatasetConfig& config, Parts paths);

}  // namespace braid::data
