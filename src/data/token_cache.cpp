#include "data/token_cache.h"

#include <algorithm>
#include <chrono>

#include "base/home.h"
#include "base/log.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

constexpr auto kLongestUnused = std::chrono::days(14);
constexpr uintmax_t kMostUnusedBytes = uintmax_t{20} << 30;
constexpr unsigned kOwnerOnly = 0600;

// The shared lock tells eviction that a run has the file mapped. On NFS, removing it would kill a reader on another
// node.
std::shared_ptr<const TokenFile> open_cached(const Path& path) {
  std::optional<File> file = open_if_there(path);
  if (!file) return nullptr;
  file->lock_shared();
  std::error_code only_affects_eviction_order;
  fs::last_write_time(path, fs::file_time_type::clock::now(), only_affects_eviction_order);
  return TokenFile::open(*std::move(file));
}

// Evicts the least recently used files. Errors are ignored, since other processes may be evicting too, or may own some
// of the files.
void remove_stale_files(const Path& folder) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, Path>> files;
  for (const Path& path : entries_of(folder)) files.emplace_back(fs::last_write_time(path, error), path);
  std::ranges::sort(files, std::greater());
  for (uintmax_t newer_bytes = 0; const auto& [used, path] : files) {
    const uintmax_t bytes = fs::file_size(path, error);
    if (error) continue;
    const bool is_stale = newer_bytes > kMostUnusedBytes || used < fs::file_time_type::clock::now() - kLongestUnused;
    newer_bytes += bytes;
    try {
      if (!is_stale) continue;
      if (File(path, File::Mode::update, kOwnerOnly).lock(/*wait=*/false)) fs::remove(path, error);
    } catch (const RunError&) {
      continue;
    }
  }
}

void write_tokens(File& file, const std::function<void(TokenFileWriter&)>& write) {
  TokenFileWriter writer(file);
  write(writer);
}

}  // namespace

std::shared_ptr<const TokenFile> cached_tokens(const std::string& key,
                                               const std::function<void(TokenFileWriter&)>& write) {
  if (key.empty() || !token_folder()) {
    File file = scratch_file();
    write_tokens(file, write);
    return TokenFile::open(std::move(file));
  }
  const Path path = *token_folder() / key;
  if (auto cached = open_cached(path)) return cached;

  File lock_file(path.native() + ".lock", File::Mode::update, kOwnerOnly);
  if (!lock_file.lock(/*wait=*/false)) {
    log::status("waiting for another process that is tokenizing the same data");
    lock_file.lock(/*wait=*/true);
    log::status("");
  }
  if (auto cached = open_cached(path)) return cached;
  if (fs::exists(path)) log::warn("{} is damaged, so the data is tokenized again", path);
  remove_stale_files(*token_folder());
  std::error_code error;
  try {
    // The file is not synced: the checksum detects damage from a power cut.
    File partial(partial_path(path), File::Mode::create, kOwnerOnly);
    partial.lock(/*wait=*/true);
    write_tokens(partial, write);
    if (partial.is_removed()) {
      // The disk was full, so the file has moved to memory.
      fs::remove(partial.path(), error);
      return TokenFile::open(std::move(partial));
    }
    fs::rename(partial.path(), path);
  } catch (...) {
    fs::remove(partial_path(path), error);
    throw;
  }
  fs::remove(lock_file.path(), error);
  if (auto cached = open_cached(path)) return cached;
  throw RunError("{}: does not read back as it was written", path);
}

std::shared_ptr<const TokenFile> tokens_if_cached(const std::string& key) {
  return token_folder() ? open_cached(*token_folder() / key) : nullptr;
}

}  // namespace braid::data
