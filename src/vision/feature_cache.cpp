#include "vision/feature_cache.h"

#include <chrono>
#include <random>

#include <fmt/ranges.h>

#include "base/hash.h"
#include "base/home.h"
#include "base/log.h"

namespace braid::vision {
namespace {

namespace fs = std::filesystem;

constexpr auto kLongestUnused = std::chrono::days(14);

// Returns the room that is left to other programs: 2 GiB, or a tenth of a small disk.
int64_t spare_bytes(const fs::space_info& disk) {
  return std::min(int64_t{2} << 30, static_cast<int64_t>(disk.capacity / 10));
}

}  // namespace

// Errors are ignored here, since other processes may be doing the same. A write reports those that matter.
FeatureCache::FeatureCache(const std::string& tower, const RunOutput& output)
    : folder_(braid_home() / "features" / tower),
      output_bytes_(output.bytes > 0 && are_on_one_disk(folder_, output.folder) ? output.bytes : 0) {
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  fs::permissions(folder_, fs::perms::owner_all, ignored);
  const auto now = fs::file_time_type::clock::now();
  fs::last_write_time(folder_, now, ignored);
  for (const fs::directory_entry& other : fs::directory_iterator(folder_.parent_path(), ignored)) {
    if (other.last_write_time(ignored) < now - kLongestUnused && !ignored) fs::remove_all(other, ignored);
  }
}

Path FeatureCache::path_of(const ImageView& view) const {
  return folder_ / fmt::format("{:08x}-{}", fmt::join(view.image, ""), view.index);
}

bool FeatureCache::has(const ImageView& view) const {
  std::error_code counts_as_missing;
  return fs::exists(path_of(view), counts_as_missing);
}

std::optional<std::string> FeatureCache::read(const ImageView& view) const {
  std::optional<File> file = has(view) ? open_if_there(path_of(view)) : std::nullopt;
  if (!file) return std::nullopt;
  std::string features = file->read_rest();
  const size_t end = features.size() - std::min(features.size(), Hash().hex().size());
  const std::string checksum = features.substr(end);
  features.resize(end);
  return Hash().add(features).hex() == checksum ? std::optional(std::move(features)) : std::nullopt;
}

// The file is not synced: its checksum finds the damage of a power cut.
void FeatureCache::write(const ImageView& view, std::string features) {
  if (!can_write_) return;
  const Path partial = fmt::format("{}.{:x}", path_of(view), std::random_device()());
  try {
    const fs::space_info disk = fs::space(folder_);
    const auto free = static_cast<int64_t>(disk.available);
    if (const int64_t kept = output_bytes_ + spare_bytes(disk); free - std::ssize(features) < kept) {
      throw RunError("{}: its disk has {} free, and {} is kept for the run's output and other programs", folder_,
                     log::bytes(free), log::bytes(kept));
    }
    features += Hash().add(features).hex();
    File(partial, File::Mode::create).write(features);
    fs::rename(partial, path_of(view));
  } catch (const std::runtime_error& error) {
    log::warn("{}. No more images' features are cached, so later epochs are slower. BRAID_HOME names another place",
              error.what());
    can_write_ = false;
    std::error_code ignored;
    fs::remove(partial, ignored);
  }
}

}  // namespace braid::vision
