#pragma once

#include "backend/comm/gloo.h"

namespace braid::plan {

// A store that this process serves on a free loopback port, and with it that port.
std::pair<comm::Rendezvous, int> serve_on_loopback();

// Runs `body` as each of two ranks that meet over Gloo there, on two threads.
void on_two_loopback_ranks(const std::function<void(comm::Comm&)>& body);

}  // namespace braid::plan
