#include "launch/job_secret.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"

namespace braid::launch {
namespace {

Path secret_file(const Path& folder, const std::string& start_id) {
  return folder / (".braid-secret-" + start_id);
}

}  // namespace

std::string random_token() {
  std::random_device entropy("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
}

JobSecret::JobSecret(const Path& folder, const std::string& start_id, int port) : file_(secret_file(folder, start_id)) {
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  const int descriptor = open(file_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const std::string text = fmt::format("{} {}\n", port, value_);
  // Other NFS clients see the contents only after the file is closed.
  if (descriptor < 0 || write(descriptor, text.data(), text.size()) != std::ssize(text) || close(descriptor) != 0)
    throw InputError("{}: cannot be written, and ranks need it to join the job: {}", folder, std::strerror(errno));
}

JobSecret::~JobSecret() {
  unlink(file_.c_str());
}

// The comparison takes constant time, wherever the first difference is.
bool JobSecret::matches(const std::string& candidate) const {
  if (candidate.size() != value_.size()) return false;
  int differences = 0;
  for (size_t i = 0; i < candidate.size(); ++i) differences |= candidate[i] ^ value_[i];
  return differences == 0;
}

std::optional<std::string> read_job_secret(const Path& folder, const std::string& start_id, int port) {
  if (!std::ranges::all_of(start_id, [](unsigned char digit) { return std::isxdigit(digit) != 0; }))
    return std::nullopt;
  std::ifstream file(secret_file(folder, start_id));
  int secret_port = 0;
  std::string secret;
  file >> secret_port >> secret;
  if (!file.fail() && secret_port == port) return secret;
  return std::nullopt;
}

}  // namespace braid::launch
