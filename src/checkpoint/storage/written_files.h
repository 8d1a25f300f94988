#pragma once

#include <set>
#include <span>

#include "base/files.h"

namespace braid::checkpoint {

constexpr const char* kWrittenFilesList = ".braid-files.json";

// The list that a folder keeps of the files that Braid wrote there. Braid replaces or removes no file that is not on
// it. Checkpoints, reports, event files and model cards are not listed, since their contents show who wrote them.
class WrittenFiles {
 public:
  // If the folder has lost its list, or was written by a release without lists, the list is inferred from the run's
  // record or the model card.
  explicit WrittenFiles(Path folder);

  // Names are relative to the folder. A listed file may have been deleted since.
  const std::set<Path>& names() const { return names_; }
  bool has(const Path& name) const;

  // Throws an InputError that names those of these paths that exist, and that Braid did not write.
  void refuse_others(std::span<const Path> paths) const;

  // Call this before writing the files, so that a kill leaves none unlisted. It throws as refuse_others does.
  void add(std::span<const Path> names);
  void forget_missing() { add({}); }

 private:
  Path folder_;
  std::set<Path> names_;
  bool is_stored_ = false;
};

// Returns the error for files in `folder` that Braid did not write and so will not replace.
InputError foreign_files_error(const Path& folder, std::span<const Path> names);

}  // namespace braid::checkpoint
