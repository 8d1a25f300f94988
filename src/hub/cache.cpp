#include "hub/cache.h"

#include <fstream>
#include <random>

#include <fmt/ranges.h>

#include "base/log.h"

namespace braid::hub {

namespace fs = std::filesystem;

namespace {

std::string folder_name(const Repository& repository) {
  std::string name = repository.name;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return fmt::format("{}s--{}", repository.kind(), name);
}

std::optional<std::vector<std::string>> read_paths(const Path& list) {
  std::ifstream file(list);
  if (!file) return std::nullopt;
  std::vector<std::string> paths;
  for (std::string path; std::getline(file, path);) paths.push_back(path);
  return paths;
}

// Returns a partial file private to this process, which starts with what an earlier download of the blob left. That is
// copied and not renamed: on a cluster file system where locks are unreliable, its writer may still have it open.
Path private_partial(const Path& blob) {
  const std::string stem = blob.native() + ".braid-";
  std::random_device random;
  Path partial = fmt::format("{}{:08x}{:08x}.incomplete", stem, random(), random());
  for (const Path& leftover : entries_of(blob.parent_path())) {
    if (!leftover.native().starts_with(stem)) continue;
    // If either fails, the download only starts from an earlier byte.
    std::error_code ignored;
    fs::copy_file(leftover, partial, fs::copy_options::skip_existing, ignored);
    fs::remove(leftover, ignored);
  }
  return partial;
}

}  // namespace

RepositoryCache::RepositoryCache(const Path& root, const Repository& repository)
    : folder_(root / folder_name(repository)), locks_(root / ".locks" / folder_name(repository)) {}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const Path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  const std::string commit = read_file(ref).substr(0, 40);
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void RepositoryCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const Path ref = folder_ / "refs" / revision;
  const File held = lock("refs", revision);
  fs::create_directories(ref.parent_path());
  write_file_atomically(ref, commit);
}

bool RepositoryCache::has(const std::string& commit, const std::string& file) const {
  return fs::exists(snapshot(commit) / file);
}

bool RepositoryCache::is_known_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

// The marker only saves a request, and a read-only cache must stay usable, so failures are ignored.
void RepositoryCache::mark_absent(const std::string& commit, const std::string& file) const {
  if (is_known_absent(commit, file)) return;
  const Path marker = folder_ / ".no_exist" / commit / file;
  std::error_code read_only;
  fs::create_directories(marker.parent_path(), read_only);
  const std::ofstream created(marker);
}

std::optional<std::vector<std::string>> RepositoryCache::tree_of(const std::string& commit) const {
  return read_paths(folder_ / ".trees" / commit);
}

void RepositoryCache::set_tree(const std::string& commit, const std::vector<std::string>& paths) const {
  // A cache that is mounted read-only must stay usable.
  const Path file = folder_ / ".trees" / commit;
  const auto may_write_in = [](const Path& folder) { return is_writable_folder(nearest_existing(folder)); };
  if (may_write_in(file.parent_path()) && may_write_in(locks_)) write_paths(file, paths);
}

std::optional<std::vector<std::string>> RepositoryCache::listing_of(const std::string& commit) const {
  if (auto tree = tree_of(commit)) return tree;
  return read_paths(folder_ / ".listings" / commit);
}

void RepositoryCache::set_listing(const std::string& commit, const std::vector<std::string>& paths) const {
  if (!listing_of(commit)) write_paths(folder_ / ".listings" / commit, paths);
}

void RepositoryCache::write_paths(const Path& file, const std::vector<std::string>& paths) const {
  const File held = lock("refs", file.filename().native());
  fs::create_directories(file.parent_path());
  write_file_atomically(file, fmt::format("{}{}", fmt::join(paths, "\n"), paths.empty() ? "" : "\n"));
}

void RepositoryCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                          const std::function<void(const Path&)>& complete) const {
  const File held = lock(etag, file);
  if (has(commit, file)) return;
  const Path blob = folder_ / "blobs" / etag;
  if (!fs::exists(blob)) {
    fs::create_directories(blob.parent_path());
    const Path partial = private_partial(blob);
    complete(partial);
    commit_rename(partial, blob);
  }
  const Path link = snapshot(commit) / file;
  fs::create_directories(link.parent_path());
  fs::remove(link);  // it may point to a blob that was deleted
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
}

File RepositoryCache::lock(const std::string& name, std::string_view subject) const {
  fs::create_directories(locks_);
  File file(locks_ / (name + ".lock"), File::Mode::append);
  if (!file.lock(/*wait=*/false)) {
    log::note("waiting for another process that is fetching {}", subject);
    file.lock(/*wait=*/true);
  }
  return file;
}

}  // namespace braid::hub
