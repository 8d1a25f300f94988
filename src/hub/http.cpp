#include "hub/http.h"

#include <array>
#include <charconv>
#include <exception>
#include <regex>

#include <curl/curl.h>

namespace braid::hub {
namespace {

struct Transfer {
  const Request& request;
  Reply reply;
  bool ended_early = false;
  std::exception_ptr error;

  // An exception must not pass through libcurl. Returning fewer bytes than were given stops it.
  size_t guard(size_t bytes, const std::function<void()>& work) noexcept {
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    return error || ended_early ? 0 : bytes;
  }
};

size_t header_callback(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, size);
  if (!transfer.request.on_reply || (line != "\r\n" && line != "\n")) return size;
  return transfer.guard(size, [&] { transfer.ended_early = !transfer.request.on_reply(transfer.reply); });
}

size_t body_callback(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (!transfer.reply.succeeded()) return size;
  return transfer.guard(size, [&] { transfer.request.on_body({data, size}); });
}

[[noreturn]] void fail(const std::string& url, CURLcode code, std::string cause) {
  const bool certificate = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  const bool address =
      code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_TOO_MANY_REDIRECTS;
  if (cause.empty()) cause = curl_easy_strerror(code);
  if (certificate) cause += " (SSL_CERT_FILE names the certificates to trust)";
  throw TransferError(url, cause, {.may_help = !certificate && !address});
}

// The hub's RateLimit header reads "api";r=0;t=55 when no requests remain for the next 55 seconds.
std::optional<int64_t> seconds_to_wait(const Reply& reply) {
  static const std::regex used_up(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))");
  constexpr size_t kLongestHeader = 256;
  const std::string limit = reply.header("RateLimit").value_or("").substr(0, kLongestHeader);
  std::smatch match;
  // The hub rounds its seconds down.
  if (reply.status() == 429 && std::regex_search(limit, match, used_up)) return std::stoll(match[1].str()) + 1;
  return reply.number("Retry-After");
}

}  // namespace

long Reply::status() const {
  long status = 0;
  curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::optional<std::string> Reply::header(const char* name) const {
  curl_header* found = nullptr;
  if (curl_easy_header(handle_, name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return std::nullopt;
  return found->value;
}

std::optional<int64_t> Reply::number(const char* name) const {
  const std::string text = header(name).value_or("");
  const char* end = text.data() + text.size();
  int64_t value = -1;
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) return std::nullopt;
  return value;
}

HttpClient::HttpClient(const Environment& environment)
    : handle_(curl_easy_init(), curl_easy_cleanup), headers_(nullptr, curl_slist_free_all) {
  CURL* curl = handle_.get();
  if (curl == nullptr) throw RunError("libcurl could not be started");
  // libcurl withholds this header when a redirect changes the host, port or scheme.
  if (!environment.token.empty()) {
    headers_.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + environment.token).c_str()));
  }
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "braid");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, environment.endpoint.starts_with("https") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, header_callback);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_callback);
  // libcurl reads the proxy environment variables by itself, but not those for certificates.
  if (!environment.certificate_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, environment.certificate_file.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, environment.certificate_file.c_str());
  }
  if (!environment.certificate_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, environment.certificate_folder.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, environment.certificate_folder.c_str());
  }
}

Reply HttpClient::send(const Request& request) {
  CURL* curl = handle_.get();
  Transfer transfer{request, Reply(curl)};
  std::array<char, CURL_ERROR_SIZE> cause{};
  const std::string range = fmt::format("{}-", request.from_byte);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, request.from_byte > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request.timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request.timeout);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.error) std::rethrow_exception(transfer.error);
  if (code != CURLE_OK && !transfer.ended_early) fail(request.url, code, cause.data());
  const long status = transfer.reply.status();
  if (status == 408 || status == 429 || status >= 500) {
    throw TransferError(request.url, fmt::format("HTTP {}", status), {.after = seconds_to_wait(transfer.reply)});
  }
  return transfer.reply;
}

std::string HttpClient::escape(std::string_view part) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(handle_.get(), std::string(part).c_str(), static_cast<int>(part.size())), curl_free);
  return escaped.get();
}

}  // namespace braid::hub
