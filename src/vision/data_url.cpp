#include "vision/data_url.h"

#include <memory>

#include <openssl/evp.h>

#include "base/error.h"
#include "vision/decode.h"

namespace braid::vision {

bool is_data_url(std::string_view text) {
  return text.starts_with("data:");
}

std::string bytes_of_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos || !url.substr(0, comma).ends_with(";base64"))
    throw InputError("a data URL must start as in data:image/png;base64,");
  const std::string_view text = url.substr(comma + 1);
  if (std::ssize(text) / 4 * 3 > kMostImageBytes) throw InputError("it has over {} MiB", kMostImageBytes >> 20);
  const std::unique_ptr<EVP_ENCODE_CTX, decltype(&EVP_ENCODE_CTX_free)> decoder(EVP_ENCODE_CTX_new(),
                                                                                EVP_ENCODE_CTX_free);
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  auto* out = reinterpret_cast<unsigned char*>(bytes.data());
  int written = 0;
  int rest = 0;
  EVP_DecodeInit(decoder.get());
  if (EVP_DecodeUpdate(decoder.get(), out, &written, reinterpret_cast<const unsigned char*>(text.data()),
                       static_cast<int>(text.size())) < 0 ||
      EVP_DecodeFinal(decoder.get(), out + written, &rest) < 0)
    throw InputError("its base64 is damaged");
  bytes.resize(written + rest);
  return bytes;
}

std::string data_url(std::string_view media_type, std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size())));
  return fmt::format("data:{};base64,{}", media_type, text);
}

}  // namespace braid::vision
