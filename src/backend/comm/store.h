#pragma once

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "backend/comm/gloo.h"
#include "base/error.h"

// What the back ends that come from c10d share.
namespace braid::comm {

// A peer that is slow is never an error. One that is dead stops sending heartbeats.
constexpr std::chrono::days kPatience{365};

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
