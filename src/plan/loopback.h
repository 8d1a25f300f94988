#pragma once

#include "backend/comm/gloo.h"

namespace braid::plan {

// Starts a rendezvous store in this process, on a free loopback port. Returns the store and the port.
std::pair<comm::Rendezvous, int> serve_on_loopback();

// Runs `body` on two threads, as two ranks that are connected by Gloo over loopback.
void on_two_loopback_ranks(const std::function<void(comm::Comm&)>& body);

}  // namespace braid::plan
