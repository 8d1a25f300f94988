#pragma once

#include <optional>
#include <string>

#include "base/files.h"

// Anyone who reaches the rendezvous store can read it, so the value that admits a rank travels through a folder that
// the job's ranks share. The store only names its file.
namespace braid::launch {

// 128 random bits, in hexadecimal.
std::string random_token();

// Rank 0's file, which only its user can read, and which is there for as long as this lives.
class JobSecret {
 public:
  // `start` names this start, and `port` is where the secret may be shown.
  JobSecret(const Path& folder, const std::string& start, int port);
  JobSecret(const JobSecret&) = delete;
  ~JobSecret();

  bool is(const std::string& shown) const;

 private:
  std::string value_ = random_token();
  Path file_;
};

// The secret of that start, if this rank can read its file and the file is for that port.
std::optional<std::string> read_job_secret(const Path& folder, const std::string& start, int port);

}  // namespace braid::launch
