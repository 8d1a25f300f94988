#pragma once

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "backend/comm/gloo.h"
#include "base/error.h"

// Code that the c10d back ends, Gloo and NCCL, share.
namespace braid::comm {

// In effect no timeout: a slow peer is never an error, and a dead one is detected by its missing heartbeats.
constexpr std::chrono::days kPeerTimeout{365};

struct Rendezvous::Store {
  c10::intrusive_ptr<c10d::Store> client;

  c10::intrusive_ptr<c10d::Store> keys_of(const std::string& generation, const std::string& group) const {
    return c10::make_intrusive<c10d::PrefixStore>(fmt::format("braid/{}/{}", generation, group), client);
  }
};

template <typename Call>
auto or_peer_lost(std::string_view peer, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw PeerLost("lost the connection to {}: {}", peer, first_line(error.what()));
  }
}

}  // namespace braid::comm
