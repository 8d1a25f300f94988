#pragma once

#include <chrono>
#include <optional>

#include "backend/comm/comm.h"

namespace braid::comm {

// Wraps c10d's TCPStore, through which ranks find each other and create process groups.
class Rendezvous {
 public:
  // If `listener` is given, this process takes over that listening socket and serves the store on it. TCPStore's own
  // socket would listen on every interface.
  Rendezvous(const std::string& host, int port, std::optional<int> listener, std::chrono::seconds timeout);

  void set(const std::string& key, const std::string& value) const;
  std::optional<std::string> find(const std::string& key) const;

  // `generation` keeps this launch's keys apart from those before a restart. Gloo listens on `interface` if one is
  // named, and otherwise on `address`.
  Connect gloo(const std::string& generation, int rank, const std::string& address, const std::string& interface) const;
  // Returns the device's own back end (NCCL), which takes only device tensors. If there is none, they go through the
  // host and Gloo.
  std::optional<Connect> for_device(const std::string& generation, int rank, c10::Device device) const;

 private:
  struct Store;

  Connect nccl(const std::string& generation, int rank, c10::Device device) const;

  std::shared_ptr<Store> store_;
};

}  // namespace braid::comm
