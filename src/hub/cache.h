#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "hub/names.h"

namespace braid::hub {

// One repository's place in the Hugging Face cache, laid out and locked as huggingface_hub does it:
//   blobs/ETAG              a file's contents
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   says that the commit has no such file
//   refs/REVISION           the commit that a branch or tag last stood for
// and Braid's own, so that a glob means the same with no network:
//   .trees/COMMIT           the paths of all the commit's files, one a line, from the hub's paged /tree
//   .listings/COMMIT        the same from the repository's summary, which the hub may cut short
class RepositoryCache {
 public:
  RepositoryCache(const Path& root, const Repository& repository);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& file) const;
  bool is_known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  std::optional<std::vector<std::string>> tree_of(const std::string& commit) const;
  void set_tree(const std::string& commit, const std::vector<std::string>& paths) const;
  // Returns the cached tree if there is one, and otherwise the file list from the summary.
  std::optional<std::vector<std::string>> listing_of(const std::string& commit) const;
  void set_listing(const std::string& commit, const std::vector<std::string>& paths) const;

  // Links the file into the snapshot. If its blob is missing, `complete` is first called to finish and verify the
  // download at the path that it is given. No other process writes to that path, and it may hold the start of the file
  // from an interrupted download.
  void add(const std::string& commit, const std::string& file, const std::string& etag,
           const std::function<void(const Path&)>& complete) const;

 private:
  void write_paths(const Path& file, const std::vector<std::string>& paths) const;
  File lock(const std::string& name, std::string_view subject) const;

  Path folder_;
  Path locks_;
};

}  // namespace braid::hub
