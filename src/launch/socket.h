#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::launch {

// A TCP socket that listens, or that carries JSON values, one a line.
class Socket {
 public:
  // On a free port for 0. A std::system_error if it cannot.
  static Socket listen(const std::string& host, int port);
  // Nothing if nobody answers there within a few seconds, or the name is not known yet.
  static std::optional<Socket> connect(const std::string& host, int port);

  // Takes over an open socket.
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  int descriptor() const { return descriptor_; }
  int release();
  std::string own_address() const;
  int own_port() const;

  std::optional<Socket> accept() const;

  // Neither blocks. A peer that has gone shows in closed(), once all that it sent has been taken.
  void send(const Json& message) const;
  std::optional<Json> receive();
  bool closed() const { return ended_ && unread_.find('\n') == std::string::npos; }

  // Returns early if any of them has something to read.
  static void wait_for_any(std::span<const Socket* const> sockets, std::chrono::milliseconds timeout);

 private:
  int descriptor_;
  std::string unread_;
  bool ended_ = false;
};

bool is_loopback(const std::string& address);
bool resolves_to_loopback(const std::string& host);

// An address for each network interface that is up, by its name. IPv4 is preferred, and link-local addresses are left
// out.
std::map<std::string, std::string> interface_addresses();

}  // namespace braid::launch
