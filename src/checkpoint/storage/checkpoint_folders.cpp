#include "checkpoint/storage/checkpoint_folders.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <regex>

#include "checkpoint/storage/points.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kPartialExtension = ".partial";

// Also accepts the files that NFS and macOS leave in any folder.
bool is_checkpoint_file(const Path& file) {
  static const std::regex kName(
      R"((manifest\.json|rank-\d+\.(json|safetensors))((\.braid)?\.partial)?|\.nfs.*|\.DS_Store)");
  return std::regex_match(file.filename().native(), kName);
}

// One file with a checkpoint's header is enough, since the checkpoint may be damaged. A folder with only empty files
// counts too, as deleting it loses nothing.
bool holds_checkpoint(const Path& folder) {
  if (!fs::is_directory(folder)) return false;
  bool is_empty = true;
  for (const Path& path : entries_of(folder)) {
    if (fs::is_directory(path)) {
      is_empty = false;
      continue;
    }
    std::optional<File> file = open_if_there(path);
    const std::string start = file ? file->read_up_to(64) : "";
    const bool is_shard_file = path.filename().native().starts_with("rank-") && start.find("{\"") == sizeof(uint64_t);
    if (is_shard_file || start.find("braid-checkpoint") != std::string::npos) return true;
    is_empty = is_empty && start.empty();
  }
  return is_empty;
}

// Runs `change`, and ignores a file that has vanished: two nodes that rescue a snapshot may both prune.
void ignoring_missing_files(const std::function<void()>& change) {
  try {
    change();
  } catch (const fs::filesystem_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
  }
}

}  // namespace

void sync_logs_in(const Path& output_dir) {
  for (const char* log : kLogFiles) {
    if (fs::exists(output_dir / log)) File(output_dir / log, File::Mode::read).sync();
  }
  if (fs::exists(output_dir)) File(output_dir, File::Mode::read).sync();
}

Path CheckpointFolders::path(int64_t step) const {
  return folder_ / fmt::format("{}{:06}", kStepPrefix, step);
}

Path CheckpointFolders::staging_path(int64_t step, std::string_view generation) const {
  return fmt::format("{}.{}{}", path(step), generation, kPartialExtension);
}

std::vector<Path> CheckpointFolders::entries() const {
  std::vector<Path> found = entries_of(folder_);
  std::erase_if(found, [](const Path& entry) { return !entry.filename().native().starts_with(kStepPrefix); });
  return found;
}

std::vector<int64_t> CheckpointFolders::steps() const {
  std::vector<int64_t> steps;
  for (const Path& entry : entries()) {
    const std::string name = entry.filename();
    int64_t step = 0;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (entry == path(step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

int64_t CheckpointFolders::bytes() const {
  int64_t total = 0;
  for (const Path& entry : entries()) {
    for (const Path& file : entries_of(entry))
      ignoring_missing_files(
          [&] { total += fs::is_regular_file(file) ? static_cast<int64_t>(fs::file_size(file)) : 0; });
  }
  return total;
}

std::vector<Path> CheckpointFolders::lookalikes() const {
  std::vector<Path> found;
  for (const int64_t step : steps()) {
    // A launcher may be pruning meanwhile.
    if (!holds_checkpoint(path(step)) && fs::exists(path(step)))
      found.push_back(kCheckpointsFolder / path(step).filename());
  }
  return found;
}

std::vector<Path> CheckpointFolders::foreign_files_in(int64_t step) const {
  const Path name = kCheckpointsFolder / path(step).filename();
  if (fs::is_symlink(path(step))) return {name};
  std::vector<Path> found;
  for (const Path& file : entries_of(path(step))) {
    if (!is_checkpoint_file(file)) found.push_back(name / file.filename());
  }
  return found;
}

// The folder is renamed first, so that a kill halfway leaves nothing that looks like a checkpoint.
void CheckpointFolders::remove(int64_t step) const {
  if (!foreign_files_in(step).empty()) return;
  const Path doomed = partial_path(path(step));
  ignoring_missing_files([&] {
    fs::remove_all(doomed);
    fs::rename(path(step), doomed);
    fault_point("removing");
    fs::remove_all(doomed);
  });
}

void CheckpointFolders::remove_after(int64_t step) const {
  for (const int64_t saved : steps()) {
    if (saved > step) remove(saved);
  }
}

void CheckpointFolders::prune(int64_t count, int64_t kept_step) const {
  for (int64_t seen = 0; const int64_t saved : steps()) {
    ++seen;
    if (count > 0 && seen > count && saved != kept_step) remove(saved);
  }
}

void CheckpointFolders::remove_partial(std::string_view except_generation) const {
  for (const Path& entry : entries()) {
    if (entry.extension() != kPartialExtension || entry.stem().native().ends_with(except_generation)) continue;
    if (fs::is_directory(entry) && std::ranges::all_of(entries_of(entry), is_checkpoint_file)) fs::remove_all(entry);
  }
}

}  // namespace braid::checkpoint
