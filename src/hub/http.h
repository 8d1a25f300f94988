#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/environment.h"

struct curl_slist;

namespace braid::hub {

// The hub did not answer, or not in a way that can be used.
class TransferError : public RunError {
 public:
  // Whether trying again may help, and after how many seconds if the server said so.
  struct Retry {
    bool may_help = true;
    std::optional<int64_t> after;
  };

  TransferError(std::string_view url, std::string_view cause, Retry advice)
      : RunError("{}: {}", url, cause), retry(advice) {}

  Retry retry;
};

// The status and headers of the latest reply, valid until the next.
class Reply {
 public:
  explicit Reply(void* handle) : handle_(handle) {}

  long status() const;
  bool succeeded() const { return status() / 100 == 2; }
  std::optional<std::string> header(const char* name) const;
  std::optional<int64_t> number(const char* name) const;

 private:
  void* handle_;
};

struct Request {
  std::string url;
  long timeout;  // in seconds without data
  int64_t from_byte = 0;
  std::function<bool(const Reply&)> on_reply;     // called for redirects too; returning false ends the request
  std::function<void(std::string_view)> on_body;  // called for a successful reply; if unset, the request is a HEAD
};

// Follows redirects, and keeps its connections between requests.
class HttpClient {
 public:
  explicit HttpClient(const Environment& environment);

  // Throws TransferError if the connection fails, or on HTTP 408, 429 or 5xx. The caller handles any other status.
  Reply send(const Request& request);

  // Percent-encodes one part of a URL's path.
  std::string escape(std::string_view part) const;

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
};

}  // namespace braid::hub
