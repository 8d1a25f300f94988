#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid::inference {

// The server's settings. The fields are named after their options.
struct ServerConfig {
  std::string host = "127.0.0.1";
  int64_t port = 8000;                   // 0 for any free one
  std::optional<std::string> api_key{};  // BRAID_API_KEY if unset
  std::vector<std::string> allowed_origins{};
  std::optional<std::string> served_model_name{};
  std::vector<std::string> adapters{};  // each is NAME=DIR
  int64_t max_queue = 256;
  int64_t max_body_bytes = 8 << 20;
  int64_t seed = 42;  // for requests that have none
};

}  // namespace braid::inference
