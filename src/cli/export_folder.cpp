#include "cli/export_folder.h"

namespace braid::cli {

ExportFolder::ExportFolder(Path path, const std::function<void()>& check)
    : path_(std::move(path)), made_folder_(!std::filesystem::exists(path_)) {
  check();
  // The command that held the lock last may have removed its file after this one opened it.
  while (!lock_ || lock_->is_removed()) {
    make_output_dir(path_);
    made_lock_ = !std::filesystem::exists(path_ / ".lock");
    lock_.emplace(path_ / ".lock", File::Mode::append);
    if (!lock_->lock(false)) throw InputError("output_dir: another command is writing to {} now", path_);
  }
  try {
    check();
  } catch (const std::exception&) {
    release();
    throw;
  }
}

void ExportFolder::release() {
  std::error_code ignored;
  if (made_lock_) std::filesystem::remove(path_ / ".lock", ignored);
  lock_.reset();
  // This removes the folder only if it is empty, as it is after a failure.
  if (made_folder_) std::filesystem::remove(path_, ignored);
}

}  // namespace braid::cli
