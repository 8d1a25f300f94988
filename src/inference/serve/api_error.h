#pragma once

#include <stdexcept>

#include "base/json.h"

namespace braid::inference {

// An error for the client, in the format of OpenAI's API.
class ApiError : public std::runtime_error {
 public:
  ApiError(int http_status, std::string code, const std::string& message, std::string field = "")
      : std::runtime_error(message), status(http_status), code_(std::move(code)), field_(std::move(field)) {}

  Json to_json() const {
    const char* type = "invalid_request_error";
    if (status == 429) type = "rate_limit_error";
    if (status >= 500) type = "server_error";
    return {
        {"error",
         {{"message", what()}, {"type", type}, {"param", field_.empty() ? Json() : Json(field_)}, {"code", code_}}}};
  }

  int status;

 private:
  std::string code_;
  std::string field_;
};

}  // namespace braid::inference
