#pragma once

#include <httplib.h>

#include "inference/serve/access.h"
#include "inference/serve/call.h"
#include "inference/serve/dispatcher.h"

namespace braid::inference {

// The handlers of the HTTP endpoints. Every error has the format of OpenAI's API.
class Routes {
 public:
  // The arguments must outlive this object, which must outlive the server's threads.
  Routes(const ServerConfig& config, const Access& access, const Catalog& catalog, int64_t context,
         Dispatcher& dispatcher, Metrics& metrics)
      : config_(config),
        access_(access),
        catalog_(catalog),
        context_(context),
        dispatcher_(dispatcher),
        metrics_(metrics) {}

  void add_to(httplib::Server& http);

 private:
  std::string read_body(const httplib::Request& request, const httplib::Response& response,
                        const httplib::ContentReader& reader) const;
  void handle_completion(Route route, const httplib::Request& request, httplib::Response& response,
                         const httplib::ContentReader& reader);
  Json model_object(const std::string& name) const;

  const ServerConfig& config_;
  const Access& access_;
  const Catalog& catalog_;
  int64_t context_;
  Dispatcher& dispatcher_;
  Metrics& metrics_;
  std::time_t started_ = std::time(nullptr);
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace braid::inference
