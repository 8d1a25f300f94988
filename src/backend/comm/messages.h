#pragma once

#include <span>

#include "backend/comm/comm.h"
#include "base/json_fwd.h"

// Collectives for small host values, routed through the group's rank 0. Numbers keep their bits, NaN included.
namespace braid::comm {

// Returns an array of every rank's value on rank 0, and null on the others.
Json gather(Comm& comm, const Json& value);

// Returns rank 0's value.
Json broadcast(Comm& comm, const Json& value);

Json all_gather(Comm& comm, const Json& value);
void barrier(Comm& comm);
bool on_any_rank(Comm& comm, bool condition);

// An all-reduce that adds in rank order.
std::vector<double> sum_over_ranks(Comm& comm, std::vector<double> values);
// An all-reduce for arrays that are too large to route through one rank.
void sum_in_place(Comm& comm, std::span<float> values);

}  // namespace braid::comm
