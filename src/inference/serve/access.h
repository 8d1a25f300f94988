#pragma once

#include <set>
#include <string>

#include "inference/serve/config.h"

namespace httplib {
struct Request;
struct Response;
}  // namespace httplib

namespace braid::inference {

// Decides who may call the server. Any web page that the user opens can send requests to loopback, so listening there
// keeps nobody out by itself.
class Access {
 public:
  // Throws an InputError if api_key or allowed_origins is invalid.
  explicit Access(const ServerConfig& config);

  bool has_key() const { return !key_.empty(); }

  // Throws an ApiError if the request is refused. Adds the CORS headers for an allowed origin.
  void check(const httplib::Request& request, httplib::Response& response) const;

 private:
  bool is_own_host(const std::string& host) const;
  bool is_right_key(const std::string& authorization) const;

  std::string key_;
  std::set<std::string> origins_;
  std::set<std::string> origin_hosts_;
  bool checks_host_;
};

}  // namespace braid::inference
