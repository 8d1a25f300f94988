#pragma once

#include <functional>

#include "launch/rank_env.h"
#include "launch/socket.h"

// Rank 0 posts a notice with a port in the rendezvous store, and the other ranks connect to that port. A stale notice
// from an earlier start admits nobody, so only live ranks of this start can join.
namespace braid::launch {

struct Rendezvous {
  std::string generation;     // a random id, new at every start and sent only to admitted ranks
  std::string own_address;    // the address at which other ranks can reach this one
  std::vector<Socket> links;  // on rank 0, one to each other rank in order; elsewhere, one to rank 0
};

struct RendezvousConfig {
  RankEnv rank_env;
  std::string job;  // tells apart two jobs that were given the same port
  std::chrono::seconds timeout;
  std::string shared_folder;  // where rank 0 writes the secret that admits a rank
};

// Listens on loopback in a single-node job, and otherwise on master_addr or, behind NAT, on this node's own address.
// Throws InputError if the port is taken.
Socket listen_as_master(const RankEnv& rank_env, int port);

// Returns the address at which this rank reaches the rendezvous store.
std::string store_address(const RankEnv& rank_env);

// Blocks until something listens at the rendezvous store's address and port.
void wait_for_master(const RendezvousConfig& terms);

Rendezvous host_rendezvous(const RendezvousConfig& terms, const std::function<void(const std::string&)>& post_notice);
Rendezvous join_rendezvous(const RendezvousConfig& terms,
                           const std::function<std::optional<std::string>()>& read_notice);

}  // namespace braid::launch
