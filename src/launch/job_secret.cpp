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

Path secret_file(const Path& folder, const std::string& start) {
  return folder / (".braid-secret-" + start);
}

}  // namespace

std::string random_token() {
  std::random_device entropy("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
}

JobSecret::JobSecret(const Path& folder, const std::string& start, int port) : file_(secret_file(folder, start)) {
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  const int descriptor = open(file_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const std::string text = fmt::format("{} {}\n", port, value_);
  // Closing it is what lets other NFS clients read it.
  if (descriptor < 0 || write(descriptor, text.data(), text.size()) != std::ssize(text) || close(descriptor) != 0)
    throw InputError("{}: cannot be written, and ranks need it to join the job: {}", folder, std::strerror(errno));
}

JobSecret::~JobSecret() {
  unlink(file_.c_str());
}

// It takes the same time wherever the first difference is.
bool JobSecret::is(const std::string& shown) const {
  if (shown.size() != value_.size()) return false;
  int differences = 0;
  for (size_t i = 0; i < shown.size(); ++i) differences |= shown[i] ^ value_[i];
  return differences == 0;
}

std::optional<std::string> read_job_secret(const Path& folder, const std::string& start, int port) {
  if (!std::ranges::all_of(start, [](unsigned char digit) { return std::isxdigit(digit) != 0; })) return std::nullopt;
  std::ifstream file(secret_file(folder, start));
  int meant_for = 0;
  std::string secret;
  if (file >> meant_for >> secret && meant_for == port) return secret;
  return std::nullopt;
}

}  // namespace braid::launch
