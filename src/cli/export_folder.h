#pragma once

#include <functional>

#include "base/files.h"

namespace braid::cli {

// Locks output_dir for one merge or export, with the same lock that a training run takes.
class ExportFolder {
 public:
  // `check` throws if the folder may not be written. It runs before anything is made there, and again under the lock,
  // since another command may have written in between.
  ExportFolder(Path path, const std::function<void()>& check);
  ExportFolder(const ExportFolder&) = delete;
  ~ExportFolder() { release(); }

 private:
  void release();

  Path path_;
  bool made_folder_;
  bool made_lock_ = false;
  std::optional<File> lock_;
};

}  // namespace braid::cli
