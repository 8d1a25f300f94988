#include "inference/serve/access.h"

#include <algorithm>
#include <cctype>

#include <arpa/inet.h>
#include <httplib.h>

#include "base/environment.h"
#include "base/error.h"
#include "inference/serve/api_error.h"
#include "launch/socket.h"

namespace braid::inference {
namespace {

constexpr std::string_view kSchemeEnd = "://";

std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// An IPv6 address keeps its brackets.
std::string without_port(const std::string& host) {
  return host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0));
}

// Returns true for the loopback names, which nobody else's DNS server can answer for.
bool names_this_machine(const std::string& name) {
  in_addr address{};
  if (inet_pton(AF_INET, name.c_str(), &address) == 1) return name.starts_with("127.");
  return name == "[::1]" || name == "localhost" || name.ends_with(".localhost");
}

// Returns the origin as a browser spells it: in lower case, with no slash at its end and no default port.
std::string checked_origin(const std::string& given) {
  std::string origin = in_lower_case(given);
  if (origin.ends_with('/')) origin.pop_back();
  const size_t scheme = origin.find(kSchemeEnd);
  if (scheme == 0 || scheme == std::string::npos || origin.ends_with('/') ||
      origin.find_first_of("/*?#@, ", scheme + kSchemeEnd.size()) != std::string::npos) {
    throw InputError("allowed_origins: '{}' is not an origin, such as http://localhost:3000, nor * for all", given);
  }
  const bool has_default_port = (origin.starts_with("http://") && origin.ends_with(":80")) ||
                                (origin.starts_with("https://") && origin.ends_with(":443"));
  if (has_default_port) origin.erase(origin.rfind(':'));
  return origin;
}

// Compares in constant time, so that timing does not reveal where the two differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= given[i] ^ secret[i % secret.size()];
  return difference == 0;
}

void add_cors_headers(const httplib::Request& request, httplib::Response& response) {
  response.set_header("Access-Control-Allow-Origin", request.get_header_value("Origin"));
  response.set_header("Access-Control-Expose-Headers", "Retry-After");
  response.set_header("Vary", "Origin");
  if (request.method != "OPTIONS") return;
  response.set_header("Access-Control-Allow-Methods", "GET, POST");
  response.set_header("Access-Control-Allow-Headers",
                      request.get_header_value("Access-Control-Request-Headers", "Authorization, Content-Type"));
  response.set_header("Access-Control-Allow-Private-Network", "true");
  response.set_header("Access-Control-Max-Age", "600");
}

}  // namespace

Access::Access(const ServerConfig& config)
    : key_(config.api_key.value_or(variable("BRAID_API_KEY"))),
      // A page can reach loopback under its own name by DNS rebinding, but that does not give it the key.
      checks_host_(key_.empty() && launch::is_loopback(config.host)) {
  if (config.api_key == "") throw InputError("api_key is empty; leave it out to serve with no key");
  for (const std::string& given : config.allowed_origins) {
    if (given == "*") {
      origins_.insert(given);
      continue;
    }
    const std::string origin = checked_origin(given);
    origins_.insert(origin);
    origin_hosts_.insert(without_port(origin.substr(origin.find(kSchemeEnd) + kSchemeEnd.size())));
  }
}

void Access::check(const httplib::Request& request, httplib::Response& response) const {
  const std::string host = in_lower_case(request.get_header_value("Host"));
  if (checks_host_ && !host.empty() && !is_own_host(host)) {
    throw ApiError(403, "host_not_allowed",
                   fmt::format("this server has no API key, so it answers only as localhost, and not as {}. Start it "
                               "with api_key, or with that name in allowed_origins",
                               excerpt(host)));
  }
  if (request.has_header("Origin")) {
    const std::string origin = in_lower_case(request.get_header_value("Origin"));
    const bool is_own_origin = origin == "http://" + host && names_this_machine(without_port(host));
    if (!is_own_origin && !origins_.contains(origin) && !origins_.contains("*")) {
      throw ApiError(403, "origin_not_allowed",
                     fmt::format("web pages from {} may not call this server; allowed_origins lists those that may",
                                 excerpt(origin)));
    }
    add_cors_headers(request, response);
  }
  // Load balancers have no key, and browsers send none in a preflight request.
  const bool needs_key = has_key() && request.path != "/health" && request.method != "OPTIONS";
  if (needs_key && !is_right_key(request.get_header_value("Authorization")))
    throw ApiError(401, "invalid_api_key", "the API key is missing or wrong; send it as Authorization: Bearer KEY");
}

bool Access::is_own_host(const std::string& host) const {
  const std::string name = without_port(host);
  return names_this_machine(name) || origin_hosts_.contains(name);
}

bool Access::is_right_key(const std::string& authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  return in_lower_case(authorization).starts_with(kScheme) && same_secret(authorization.substr(kScheme.size()), key_);
}

}  // namespace braid::inference
