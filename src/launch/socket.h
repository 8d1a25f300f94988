#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::launch {

// A TCP socket that either listens or carries JSON messages, one per line.
class Socket {
 public:
  // Port 0 picks a free port. Throws std::system_error on failure.
  static Socket listen(const std::string& host, int port);
  // Returns nullopt if nothing answers within a few seconds, or if the host name does not resolve yet.
  static std::optional<Socket> connect(const std::string& host, int port);

  // Takes ownership of an open socket.
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  int descriptor() const { return descriptor_; }
  int release();
  std::string own_address() const;
  int own_port() const;

  std::optional<Socket> accept() const;

  // send() and receive() never block. closed() becomes true once the peer has disconnected and all its messages have
  // been received.
  void send(const Json& message) const;
  std::optional<Json> receive();
  bool closed() const { return ended_ && unread_.find('\n') == std::string::npos; }

  // Waits until one of the sockets has something to read, or until the timeout.
  static void wait_for_any(std::span<const Socket* const> sockets, std::chrono::milliseconds timeout);

 private:
  int descriptor_;
  std::string unread_;
  bool ended_ = false;
};

bool is_loopback(const std::string& address);
bool resolves_to_loopback(const std::string& host);

// Maps the name of each network interface that is up to one of its addresses. IPv4 is preferred, and IPv6 link-local
// addresses are left out.
std::map<std::string, std::string> interface_addresses();

}  // namespace braid::launch
