#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace braid::hub {

// What the environment variables say about the hub, read as huggingface_hub reads them.
struct Environment {
  Path cache;
  std::string endpoint;  // with no slash at its end
  std::string token;     // empty if there is none, or it may not be sent
  bool withholds_token;  // HF_HUB_DISABLE_IMPLICIT_TOKEN
  bool offline;
  long metadata_timeout;  // in seconds without data, like download_timeout
  long download_timeout;
  std::string certificate_file;
  std::string certificate_folder;
};

Environment read_environment();

// Returns a warning for the user if the cache is on NFS.
std::optional<std::string> slow_cache_warning(const Path& cache);

}  // namespace braid::hub
