#include "inference/serve/server.h"

#include <thread>

#include <httplib.h>

#include "base/log.h"
#include "inference/serve/connection_threads.h"
#include "inference/serve/routes.h"
#include "launch/socket.h"

namespace braid::inference {
namespace {

// How many connections get a thread besides the calls in progress: idle ones, /health, and refused requests.
constexpr size_t kMaxOtherConnections = 4096;
constexpr std::chrono::seconds kClientTimeout{30};

// Sets SO_REUSEADDR. httplib's default, SO_REUSEPORT, would let a second server share the port with no error.
void allow_quick_restart(socket_t socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

// Accepts connections while it lives.
class ListenerThread {
 public:
  explicit ListenerThread(httplib::Server& http) : http_(http), thread_([&http] { http.listen_after_bind(); }) {
    http.wait_until_ready();
  }
  ListenerThread(const ListenerThread&) = delete;
  ~ListenerThread() { http_.stop(); }

 private:
  httplib::Server& http_;
  std::jthread thread_;
};

}  // namespace

Server::Server(const ServerConfig& config)
    : config_(config), access_(config), http_(std::make_unique<httplib::Server>()) {
  if (config.max_body_bytes == 0) throw InputError("max_body must be a size, such as 8MiB");
  http_->set_socket_options(allow_quick_restart);
  http_->set_tcp_nodelay(true);
  http_->set_payload_max_length(config.max_body_bytes);
  http_->set_read_timeout(kClientTimeout);
  http_->set_write_timeout(kClientTimeout);
  port_ = static_cast<int>(config.port);
  errno = 0;
  bool bound = false;
  if (config.port == 0) {
    port_ = http_->bind_to_any_port(config.host);
    bound = port_ >= 0;
  } else {
    bound = http_->bind_to_port(config.host, port_);
  }
  if (!bound) {
    const bool by_socket = errno == EADDRINUSE || errno == EADDRNOTAVAIL || errno == EACCES;
    throw InputError("cannot listen on host {} and port {}: {}", config.host, config.port,
                     by_socket ? std::strerror(errno) : "no such host");
  }
  if (!access_.has_key() && !launch::is_loopback(config.host))
    log::warn("anyone who can reach {} can use the model, since there is no api_key", config.host);
}

Server::~Server() = default;

std::string Server::url() const {
  const std::string& host = config_.host;
  return fmt::format("http://{}:{}/v1", host.find(':') == std::string::npos ? host : "[" + host + "]", port_);
}

void Server::run(Generator& generator, const Catalog& catalog, const std::function<bool()>& should_stop) {
  const int64_t max_calls = generator.limits().sequences + config_.max_queue;
  Metrics metrics;
  Dispatcher dispatcher(generator, max_calls, metrics);
  Routes routes(config_, access_, catalog, generator.limits().context, dispatcher, metrics);
  routes.add_to(*http_);
  http_->new_task_queue = [&] { return new ConnectionThreads(max_calls + kMaxOtherConnections); };
  const ListenerThread listener(*http_);
  dispatcher.run(should_stop);
}

}  // namespace braid::inference
