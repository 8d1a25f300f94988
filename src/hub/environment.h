#pragma once

#include <string>

#include "core/files.h"

namespace braid::hub {

// What the environment variables say about the hub, read as huggingface_hub reads them.
struct Environment {
  Path cache;
  std::string endpoint;  // with no slash at its end
  std::string token;
  bool offline;
  long metadata_timeout;  // seconds of silence
  long download_timeout;
  std::string certificate_file;
  std::string certificate_folder;
};

Environment read_environment();

}  // namespace braid::hub
