#pragma once

#include "inference/generate/generator.h"
#include "inference/serve/access.h"
#include "inference/serve/catalog.h"

namespace httplib {
class Server;
}

namespace braid::inference {

// OpenAI's API over HTTP.
class Server {
 public:
  // Takes the port. Clients that connect wait until it runs.
  explicit Server(const config::Options& options);
  ~Server();

  std::string url() const;
  // Generates on this thread. Once told to stop it takes no more requests, and returns when the others have ended.
  void run(Generator& generator, const Catalog& catalog, const std::function<bool()>& told_to_stop);

 private:
  const config::Options& options_;
  Access access_;
  std::unique_ptr<httplib::Server> http_;
  int port_ = 0;
};

}  // namespace braid::inference
