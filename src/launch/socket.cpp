#include "launch/socket.h"

#include <array>
#include <memory>
#include <system_error>
#include <utility>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/json.h"

namespace braid::launch {
namespace {

constexpr size_t kMaxMessageBytes = 1 << 20;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses look_up(const std::string& host, int port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
  return {status == 0 ? found : nullptr, freeaddrinfo};
}

void enable_socket_option(int descriptor, int level, int option) {
  const int on = 1;
  setsockopt(descriptor, level, option, &on, sizeof on);
}

// Returns the address as text, or an empty string if it is not an IP address.
std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return "";
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  return getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0 ? host.data() : "";
}

std::pair<std::string, int> local_endpoint(int descriptor) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (getsockname(descriptor, generic, &size) != 0 || getnameinfo(generic, size, host.data(), host.size(), port.data(),
                                                                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw std::system_error(errno, std::generic_category(), "a socket has no address");
  }
  return {host.data(), std::stoi(port.data())};
}

}  // namespace

Socket Socket::listen(const std::string& host, int port) {
  const Addresses addresses = look_up(host, port);
  int error = EADDRNOTAVAIL;
  for (const addrinfo* entry = addresses.get(); entry != nullptr && error != EADDRINUSE; entry = entry->ai_next) {
    Socket candidate(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    // Without SO_REUSEADDR, a run could not restart for a minute, while its old connections linger.
    enable_socket_option(candidate.descriptor_, SOL_SOCKET, SO_REUSEADDR);
    if (bind(candidate.descriptor_, entry->ai_addr, entry->ai_addrlen) == 0 &&
        ::listen(candidate.descriptor_, SOMAXCONN) == 0)
      return candidate;
    error = errno;
  }
  throw std::system_error(error, std::generic_category());
}

std::optional<Socket> Socket::connect(const std::string& host, int port) {
  const Addresses addresses = look_up(host, port);
  for (const addrinfo* entry = addresses.get(); entry != nullptr; entry = entry->ai_next) {
    Socket candidate(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval connect_timeout{.tv_sec = 3};
    setsockopt(candidate.descriptor_, SOL_SOCKET, SO_SNDTIMEO, &connect_timeout, sizeof connect_timeout);
    enable_socket_option(candidate.descriptor_, IPPROTO_TCP, TCP_NODELAY);
    if (::connect(candidate.descriptor_, entry->ai_addr, entry->ai_addrlen) == 0) return candidate;
  }
  return std::nullopt;
}

Socket::Socket(Socket&& other) noexcept
    : descriptor_(other.release()), unread_(std::move(other.unread_)), ended_(other.ended_) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  unread_ = std::move(other.unread_);
  ended_ = other.ended_;
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int Socket::release() {
  return std::exchange(descriptor_, -1);
}

std::string Socket::own_address() const {
  return local_endpoint(descriptor_).first;
}

int Socket::own_port() const {
  return local_endpoint(descriptor_).second;
}

std::optional<Socket> Socket::accept() const {
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0) return std::nullopt;
  enable_socket_option(accepted, IPPROTO_TCP, TCP_NODELAY);
  return Socket(accepted);
}

void Socket::send(const Json& message) const {
  const std::string line = to_line(message) + "\n";
  ::send(descriptor_, line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<Json> Socket::receive() {
  std::array<char, 4096> chunk{};
  while (!ended_ && unread_.find('\n') == std::string::npos) {
    const ssize_t received = recv(descriptor_, chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) break;
    ended_ = received <= 0 || unread_.size() > kMaxMessageBytes;
    if (!ended_) unread_.append(chunk.data(), received);
  }
  const size_t end = unread_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  Json message = Json::parse(unread_.substr(0, end), nullptr, false);
  unread_.erase(0, end + 1);
  return message.is_object() ? std::move(message) : Json::object();
}

void Socket::wait_for_any(std::span<const Socket* const> sockets, std::chrono::milliseconds timeout) {
  std::vector<pollfd> watched;
  for (const Socket* connection : sockets) {
    if (connection->unread_.find('\n') != std::string::npos) return;
    if (!connection->ended_) watched.push_back({.fd = connection->descriptor_, .events = POLLIN, .revents = 0});
  }
  poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
}

bool is_loopback(const std::string& address) {
  return address == "localhost" || address == "::1" || address.starts_with("127.");
}

bool resolves_to_loopback(const std::string& host) {
  const Addresses addresses = look_up(host, 0);
  return addresses != nullptr && is_loopback(numeric_host(addresses->ai_addr));
}

std::map<std::string, std::string> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> all(first, freeifaddrs);
  std::map<std::string, std::string> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const std::string address = numeric_host(entry->ifa_addr);
      const bool is_usable = !address.empty() && (entry->ifa_flags & IFF_UP) != 0 && !address.starts_with("fe80:");
      if (is_usable && entry->ifa_addr->sa_family == family) found.try_emplace(entry->ifa_name, address);
    }
  }
  return found;
}

}  // namespace braid::launch
