#pragma once

#include <chrono>
#include <optional>

#include "backend/comm/comm.h"

namespace braid::comm {

// c10d's TCPStore, through which ranks find each other, and the groups that they then form.
class Rendezvous {
 public:
  // With `listener`, a listening socket that it takes over, this process serves the store. TCPStore's own would listen
  // on every interface.
  Rendezvous(const std::string& host, int port, std::optional<int> listener, std::chrono::seconds timeout);

  void set(const std::string& key, const std::string& value) const;
  std::optional<std::string> find(const std::string& key) const;

  // `generation` keeps this start's keys apart from those of earlier ones. Gloo listens on the interface if one is
  // named, and else on the address.
  Connect gloo(const std::string& generation, int rank, const std::string& address, const std::string& interface) const;
  // The device's own back end, which takes only its tensors. Without one, they go through the host and Gloo.
  std::optional<Connect> for_device(const std::string& generation, int rank, c10::Device device) const;

 private:
  struct Store;

  Connect nccl(const std::string& generation, int rank, c10::Device device) const;

  std::shared_ptr<Store> store_;
};

}  // namespace braid::comm
