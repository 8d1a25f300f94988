#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/http.h"
#include "hub/progress.h"

namespace braid::hub {

// Remote is only built when libcurl is available.
#ifdef BRAID_HUB
constexpr bool kCanDownload = true;
#else
constexpr bool kCanDownload = false;
#endif

// The hub denies access to the repository, or to one of its files. A cached copy may still be used.
class AccessDenied : public InputError {
 public:
  using InputError::InputError;
};

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;
  int64_t size;
};

// A repository on the hub. A refused request is an InputError, and a failure that persists through the retries is a
// TransferError. The commits and etags that it returns are safe to use in paths.
class Remote {
 public:
  Remote(const Environment& environment, Repository repository);

  Listing list(const std::string& revision, bool retry);
  void fetch(const std::string& commit, const std::string& name, const RepositoryCache& into);

 private:
  // Returns the reply's body in `body`.
  Reply get(const std::string& url, std::string& body);
  // Returns the commit that a revision resolves to, with the files that the repository's summary lists.
  Listing fetch_summary(const std::string& revision, bool retry);
  // Returns all of a commit's paths, or nothing if the server has no /tree route.
  std::optional<std::vector<std::string>> walk_tree(const std::string& commit, bool retry);
  RemoteFile fetch_metadata(const std::string& commit, const std::string& name);
  // Completes `partial`, which may hold the file's start, checks its checksum and syncs it.
  void download(const RemoteFile& file, const Path& partial);
  void continue_download(const RemoteFile& file, const Path& partial, Progress& progress);
  std::string api_url(std::string_view route, const std::string& revision) const;
  std::string token_advice() const;
  [[noreturn]] void refuse(const Reply& reply, std::string_view subject) const;

  Environment environment_;
  Repository repository_;
  HttpClient http_;
};

}  // namespace braid::hub
