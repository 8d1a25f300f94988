#include "hub/cache.h"

#include <fstream>

#include <fmt/ranges.h>

#include "core/log.h"

namespace braid::hub {

namespace fs = std::filesystem;

namespace {

std::string folder_name(const Repository& repository) {
  std::string name = repository.name;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return fmt::format("{}s--{}", repository.kind(), name);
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

// The mark only saves a request, and a cache that is mounted read-only must stay usable, so this may fail unseen.
void RepositoryCache::mark_absent(const std::string& commit, const std::string& file) const {
  if (is_known_absent(commit, file)) return;
  const Path mark = folder_ / ".no_exist" / commit / file;
  std::error_code read_only;
  fs::create_directories(mark.parent_path(), read_only);
  const std::ofstream created(mark);
}

std::optional<std::vector<std::string>> RepositoryCache::listing_of(const std::string& commit) const {
  std::ifstream file(folder_ / ".listings" / commit);
  if (!file) return std::nullopt;
  std::vector<std::string> paths;
  for (std::string path; std::getline(file, path);) paths.push_back(path);
  return paths;
}

void RepositoryCache::set_listing(const std::string& commit, const std::vector<std::string>& paths) const {
  const Path file = folder_ / ".listings" / commit;
  if (fs::exists(file)) return;
  const File held = lock("refs", commit);
  fs::create_directories(file.parent_path());
  write_file_atomically(file, fmt::format("{}\n", fmt::join(paths, "\n")));
}

void RepositoryCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                          const std::function<void(const Path&)>& complete) const {
  const File held = lock(etag, file);
  if (has(commit, file)) return;
  const Path blob = folder_ / "blobs" / etag;
  if (!fs::exists(blob)) {
    const Path partial = blob.native() + ".incomplete";
    fs::create_directories(blob.parent_path());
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
