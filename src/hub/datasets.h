#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace braid::hub {

struct DatasetFiles {
  Path folder;  // a snapshot in the Hugging Face cache
  std::vector<std::string> paths;
};

// Returns the contents of one of the dataset's small files, such as its README.md.
using ReadFile = std::function<std::string(const std::string& path)>;

// Selects the files to use from a dataset's paths. Throws an InputError if it finds none.
using ChooseFiles = std::function<std::vector<std::string>(std::vector<std::string> all, const ReadFile& read)>;

// Downloads those of the chosen files that the cache lacks.
DatasetFiles dataset_files(const std::string& name, const std::string& revision, const ChooseFiles& choose);

}  // namespace braid::hub
