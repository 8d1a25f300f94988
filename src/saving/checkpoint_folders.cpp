#include "saving/checkpoint_folders.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "saving/points.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";

// Two nodes that rescue a snapshot may both prune.
void unless_gone(const std::function<void()>& change) {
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
  return partial_path(fmt::format("{}.{}", path(step), generation));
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
      unless_gone([&] { total += fs::is_regular_file(file) ? static_cast<int64_t>(fs::file_size(file)) : 0; });
  }
  return total;
}

// Renamed first, so that a kill halfway leaves nothing that looks like a checkpoint.
void CheckpointFolders::remove(int64_t step) const {
  const Path doomed = partial_path(path(step));
  unless_gone([&] {
    fs::remove_all(doomed);
    fs::rename(path(step), doomed);
    reach_point("removing");
    fs::remove_all(doomed);
  });
}

void CheckpointFolders::remove_after(int64_t step) const {
  for (const int64_t saved : steps()) {
    if (saved > step) remove(saved);
  }
}

void CheckpointFolders::prune(int64_t count, int64_t also) const {
  for (int64_t seen = 0; const int64_t saved : steps()) {
    if (count > 0 && ++seen > count && saved != also) remove(saved);
  }
}

void CheckpointFolders::remove_partial(std::string_view but_of_generation) const {
  for (const Path& entry : entries()) {
    const Path stem = Path(entry).replace_extension();
    if (entry == partial_path(stem) && !stem.native().ends_with(but_of_generation)) fs::remove_all(entry);
  }
}

}  // namespace braid
