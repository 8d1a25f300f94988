#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/files.h"
#include "rows/names.h"
#include "rows/record.h"

namespace braid {

constexpr std::string_view kHubPrefix = "hf://";

struct DataFile {
  Path path;
  std::string name;  // in messages; not the path if it came from the hub
};

// The files of a source, in the order of their names: a file or pipe, a folder, a glob, or
// hf://datasets/OWNER/NAME[@REVISION][/GLOB], which are downloaded.
std::vector<DataFile> files_of(const std::string& source);

std::unique_ptr<RecordReader> open_records(const DataFile& file, const KnownColumns& known);

// Of FOLDER::SPLIT, the folder.
std::string without_split(const std::string& source);

}  // namespace braid
