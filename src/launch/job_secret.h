#pragma once

#include <optional>
#include <string>

#include "base/files.h"

// Anyone who can reach the rendezvous store can read it, so the secret that admits a rank is passed through a folder
// that the job's ranks share. The store only holds the id that names the secret's file.
namespace braid::launch {

// Returns 128 random bits in hexadecimal.
std::string random_token();

// A secret that rank 0 writes to a file that only its user can read. The destructor removes the file.
class JobSecret {
 public:
  // `start_id` identifies this start of the job. Ranks may send the secret only to `port`.
  JobSecret(const Path& folder, const std::string& start_id, int port);
  JobSecret(const JobSecret&) = delete;
  ~JobSecret();

  bool matches(const std::string& candidate) const;

 private:
  std::string value_ = random_token();
  Path file_;
};

// Returns the secret for `start_id`, if this rank can read its file and the file names `port`.
std::optional<std::string> read_job_secret(const Path& folder, const std::string& start_id, int port);

}  // namespace braid::launch
