#include "hub/checksum.h"

#include <memory>
#include <vector>

#include <fmt/ranges.h>
#include <openssl/evp.h>

namespace braid::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr size_t kHashChunkBytes = 1 << 20;

// Returns the digest of `header` followed by the file's contents, in hexadecimal.
std::string digest_of(const EVP_MD* algorithm, std::string_view header, const Path& path) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) throw RunError("{}: OpenSSL could not compute its checksum", path);
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(state != nullptr && EVP_DigestInit_ex(state.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(state.get(), header.data(), header.size()) == 1);
  File file(path, File::Mode::read);
  for (std::string part = file.read_up_to(kHashChunkBytes); !part.empty(); part = file.read_up_to(kHashChunkBytes)) {
    check(EVP_DigestUpdate(state.get(), part.data(), part.size()) == 1);
  }
  std::vector<unsigned char> digest(EVP_MD_size(algorithm));
  check(EVP_DigestFinal_ex(state.get(), digest.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

bool is_checksum(std::string_view etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_checksum(const Path& file, std::string_view etag) {
  if (etag.size() == kSha256Digits) return digest_of(EVP_sha256(), "", file) == etag;
  // Git hashes a header before the contents. A mirror that is no git server may hash the contents alone.
  const std::string git_header = fmt::format("blob {}{}", std::filesystem::file_size(file), '\0');
  return digest_of(EVP_sha1(), git_header, file) == etag || digest_of(EVP_sha1(), "", file) == etag;
}

}  // namespace braid::hub
