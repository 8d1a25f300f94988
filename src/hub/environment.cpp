#include "hub/environment.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include <pwd.h>
#include <unistd.h>

#include "base/error.h"

namespace braid::hub {
namespace {

std::string first_set(std::initializer_list<const char*> names, std::string otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

Path home() {
  if (std::string folder = first_set({"HOME"}); !folder.empty()) return folder;
  const passwd* user = getpwuid(getuid());
  return user == nullptr ? "/" : user->pw_dir;
}

// A Dockerfile or an .env file leaves the tilde for the program to expand.
Path path_variable(std::initializer_list<const char*> names, const Path& otherwise) {
  const std::string value = first_set(names, otherwise);
  return value.starts_with("~/") ? home() / value.substr(2) : std::filesystem::absolute(value);
}

bool is_true(std::string value) {
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

long timeout_variable(const char* name) {
  const std::string value = first_set({name}, "10");
  const char* end = value.data() + value.size();
  long seconds = 0;
  if (std::from_chars(value.data(), end, seconds).ptr != end || seconds < 1) {
    throw InputError("{} must be a whole number of seconds, and is '{}'", name, value);
  }
  return seconds;
}

std::string read_token(const Path& file) {
  std::string token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::error_code unreadable;
  if (token.empty() && std::filesystem::exists(file, unreadable)) token = read_file(file);
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

std::string read_endpoint() {
  std::string endpoint = first_set({"HF_ENDPOINT"}, "https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw InputError("HF_ENDPOINT must start with https:// or http://, and is '{}'", endpoint);
  }
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

}  // namespace

Environment read_environment() {
  const Path hf_home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, home() / ".cache") / "huggingface");
  const bool withholds_token = is_true(first_set({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}));
  return {.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub"),
          .endpoint = read_endpoint(),
          .token = withholds_token ? "" : read_token(path_variable({"HF_TOKEN_PATH"}, hf_home / "token")),
          .withholds_token = withholds_token,
          .offline = is_true(first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
          .metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT"),
          .certificate_file = first_set({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}),
          .certificate_folder = first_set({"SSL_CERT_DIR"})};
}

std::optional<std::string> slow_cache_warning(const Path& cache) {
  if (!is_on_nfs(cache)) return std::nullopt;
  return fmt::format(
      "the hub cache {} is on NFS, where loading is slow and locks may not hold. HF_HUB_CACHE names another", cache);
}

}  // namespace braid::hub
