#pragma once

#include <functional>

#include "launch/rank_env.h"
#include "launch/socket.h"

// How ranks first find each other. Rank 0 posts a notice in the rendezvous store, and the others connect to the port
// that it names. A notice left by an earlier start leads nowhere, so only live ranks of this start can meet.
namespace braid::launch {

struct Rendezvous {
  std::string generation;     // new at every start, and told only to those admitted
  std::string own_address;    // where other ranks can reach this one
  std::vector<Socket> links;  // from rank 0 to each other rank in order, and from each of those to rank 0
};

struct RendezvousTerms {
  RankEnv rank_env;
  std::string job;  // two jobs that were given the same port differ in this
  std::chrono::seconds timeout;
  std::string shared_folder;  // where rank 0 leaves the secret that admits a rank
};

// On loopback for one node, and else on the master's address, or behind NAT on this node's own. An InputError if the
// port is taken.
Socket listen_as_master(const RankEnv& rank_env, int port);

// Where this rank reaches the rendezvous store.
std::string store_address(const RankEnv& rank_env);

// Returns once something listens at the meeting point.
void wait_for_master(const RendezvousTerms& terms);

Rendezvous host_rendezvous(const RendezvousTerms& terms, const std::function<void(const std::string&)>& post_notice);
Rendezvous join_rendezvous(const RendezvousTerms& terms,
                           const std::function<std::optional<std::string>()>& read_notice);

}  // namespace braid::launch
