#include "hub/datasets.h"

#include <algorithm>

#include "base/log.h"
#include "hub/remote.h"

namespace braid::hub {
namespace {

// Lists a snapshot's files from the disk, for one that another tool downloaded and so has no cached listing.
std::vector<std::string> paths_in_snapshot(const Path& folder) {
  log::warn("taking the files in {} to be all that the data set has, since the hub cannot say", folder);
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) paths.push_back(entry.path().lexically_relative(folder));
  }
  return paths;
}

// Returns the chosen files from the cache, or nothing unless all of them are cached.
std::optional<DatasetFiles> cached_files(const RepositoryCache& cache, const std::string& revision,
                                         const ChooseFiles& choose) {
  const std::optional<std::string> commit = cache.commit_of(revision);
  if (!commit || !std::filesystem::exists(cache.snapshot(*commit))) return std::nullopt;
  const Path folder = cache.snapshot(*commit);
  const auto listing = cache.listing_of(*commit);
  const ReadFile read = [&](const std::string& path) -> std::string {
    if (cache.has(*commit, path)) return read_file(folder / path);
    log::warn("{} lacks {}, so the files' names must tell the splits", folder, path);
    return "";
  };
  DatasetFiles files{folder, choose(listing ? *listing : paths_in_snapshot(folder), read)};
  const auto is_there = [&](const std::string& path) { return cache.has(*commit, path); };
  return std::ranges::all_of(files.paths, is_there) ? std::optional(files) : std::nullopt;
}

[[maybe_unused]] DatasetFiles updated_files(const Environment& environment, const Repository& dataset,
                                            const RepositoryCache& cache, const std::string& revision,
                                            const ChooseFiles& choose) {
  Remote remote(environment, dataset);
  Listing listing;
  try {
    listing = remote.list(revision, /*retry=*/!cache.commit_of(revision));
  } catch (const TransferError& error) {
    const std::optional<DatasetFiles> cached = cached_files(cache, revision, choose);
    if (!cached) throw RunError("{} cannot be downloaded: {}", dataset.name, error.what());
    log::warn("using the cached copy of {}, since the hub cannot be reached: {}", dataset.name, error.what());
    return *cached;
  }
  std::vector<std::string> all;
  std::ranges::copy_if(listing.files, std::back_inserter(all), is_inner_path);
  const ReadFile read = [&](const std::string& path) {
    if (!cache.has(listing.commit, path)) remote.fetch(listing.commit, path, cache);
    return read_file(cache.snapshot(listing.commit) / path);
  };
  DatasetFiles files{cache.snapshot(listing.commit), choose(all, read)};
  for (const std::string& path : files.paths) {
    if (!cache.has(listing.commit, path)) remote.fetch(listing.commit, path, cache);
  }
  cache.set_listing(listing.commit, all);
  cache.set_commit(revision, listing.commit);
  return files;
}

}  // namespace

DatasetFiles dataset_files(const std::string& name, const std::string& revision, const ChooseFiles& choose) {
  if (!is_repository_name(name)) throw InputError("{} is not a hub name such as OWNER/NAME", name);
  if (!is_inner_path(revision)) throw InputError("'{}' is not the name of a branch, tag or commit", revision);
  const Environment environment = read_environment();
  const Repository dataset{.name = name, .is_dataset = true};
  const RepositoryCache cache(environment.cache, dataset);
  if constexpr (kCanDownload) {
    try {
      if (!environment.offline) return updated_files(environment, dataset, cache, revision, choose);
    } catch (const AccessDenied& error) {
      const std::optional<DatasetFiles> cached = cached_files(cache, revision, choose);
      if (!cached) throw;
      log::warn("using the cached copy of {}, since the hub refuses access: {}", name, error.what());
      return *cached;
    }
  }
  if (const auto cached = cached_files(cache, revision, choose)) return *cached;
  throw InputError("{}, and {} lacks some of the files of {} at revision {}",
                   kCanDownload ? "HF_HUB_OFFLINE forbids a download" : "this build cannot download", environment.cache,
                   name, revision);
}

}  // namespace braid::hub
