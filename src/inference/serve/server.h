#pragma once

#include "inference/generate/generator.h"
#include "inference/serve/access.h"
#include "inference/serve/catalog.h"

namespace httplib {
class Server;
}

namespace braid::inference {

// An HTTP server for OpenAI's API.
class Server {
 public:
  // Binds the port. Clients that connect wait until run() is called.
  explicit Server(const ServerConfig& config);
  ~Server();

  std::string url() const;
  // Generates on this thread. Once `should_stop` returns true, it takes no more requests, and returns when those in
  // progress have ended.
  void run(Generator& generator, const Catalog& catalog, const std::function<bool()>& should_stop);

 private:
  ServerConfig config_;
  Access access_;
  std::unique_ptr<httplib::Server> http_;
  int port_ = 0;
};

}  // namespace braid::inference
