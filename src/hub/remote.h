#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "core/files.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/http.h"
#include "hub/progress.h"

namespace braid::hub {

// Without libcurl, there is no Remote.
#ifdef BRAID_HUB
constexpr bool kCanDownload = true;
#else
constexpr bool kCanDownload = false;
#endif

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

// A repository on the hub. A refusal is an InputError, and a failure that outlasts the retries a TransferError.
// The commits and etags that it returns are safe to use in paths.
class Remote {
 public:
  Remote(const Environment& environment, Repository repository);

  Listing list(const std::string& revision, bool retry);
  void fetch(const std::string& commit, const std::string& name, const RepositoryCache& into);

 private:
  RemoteFile describe(const std::string& commit, const std::string& name);
  // Completes `partial`, which may hold the file's start, and syncs it.
  void download(const RemoteFile& file, const Path& partial);
  void continue_download(const RemoteFile& file, const Path& partial, Progress& progress);
  [[noreturn]] void refuse(const Reply& reply, std::string_view subject) const;

  Environment environment_;
  Repository repository_;
  HttpClient http_;
};

}  // namespace braid::hub
