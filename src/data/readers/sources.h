#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/readers/formats.h"
#include "data/readers/names.h"
#include "data/readers/record.h"

namespace braid::data {

constexpr std::string_view kHubPrefix = "hf://";
constexpr std::string_view kSplitMark = "::";

struct DataFile {
  Path path;
  std::string name;     // the name in messages, which differs from the path for a file from the hub
  std::string sheet{};  // of a workbook, if the user has named one

  // Returns a source that names only this.
  std::string source() const { return sheet.empty() ? path.native() : fmt::format("{}{}{}", path, kSplitMark, sheet); }
};

// A set of files that recognises a file by any of its paths.
class FileSet {
 public:
  void add(const DataFile& file);
  bool contains(const DataFile& file) const;

 private:
  std::set<std::string> names_;
};

struct SourceFiles {
  std::vector<DataFile> files;
  std::vector<std::string> passed_over{};  // the other files of its folder
  bool used_config = false;
};

// Like files_of, below. `config` chooses a subset if the source is a whole data set. The files in `held_out` are listed
// like any others, but do not count as a second split.
SourceFiles find_files(const std::string& source, const std::string& config, const FileSet& held_out);

// Returns the files of a source, sorted by name. A source is a file or pipe, a folder, a glob, or
// hf://datasets/OWNER/NAME[@REVISION][/GLOB], whose files are downloaded.
std::vector<DataFile> files_of(const std::string& source);

std::unique_ptr<RecordReader> open_records(const DataFile& file, const KnownColumns& known, TextUnit unit);

// Returns FOLDER for a source of the form FOLDER::SPLIT, and any other source unchanged.
std::string without_split(const std::string& source);

}  // namespace braid::data
