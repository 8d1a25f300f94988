#include "plan/loopback.h"

#include <future>

#include "launch/socket.h"

namespace braid::plan {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr std::chrono::seconds kLoopbackTimeout{10};

}  // namespace

std::pair<comm::Rendezvous, int> serve_on_loopback() {
  launch::Socket listener = launch::Socket::listen(kLoopback, 0);
  const int port = listener.own_port();
  return {comm::Rendezvous(kLoopback, port, listener.release(), kLoopbackTimeout), port};
}

void on_two_loopback_ranks(const std::function<void(comm::Comm&)>& body) {
  const auto [server, port] = serve_on_loopback();
  const comm::Rendezvous client(kLoopback, port, std::nullopt, kLoopbackTimeout);
  // Each rank returns its communicator, so that its connections stay open until both are done.
  const auto run = [&](const comm::Connect& connect) {
    std::unique_ptr<comm::Comm> comm = connect("loopback", {0, 1});
    body(*comm);
    return comm;
  };
  const comm::Connect first = server.gloo("loopback", 0, kLoopback, "");
  auto second = std::async(std::launch::async, run, client.gloo("loopback", 1, kLoopback, ""));
  const std::unique_ptr<comm::Comm> own = run(first);
  second.get();
}

}  // namespace braid::plan
